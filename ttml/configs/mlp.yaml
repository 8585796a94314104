# A classifier of MNIST-format images. Give their folder with --data.
training_config:
  batch_size: 128
  num_epochs: 10
  max_steps: 1000000 # so that the epochs end the run, whatever the batch
  eval_every: 250
  optimizer:
    type: AdamW
    lr: 1e-3

mlp_config:
  input_features: 784
  hidden_features: [256, 128]
  output_features: 10
