# What `ttml train` runs by default: nanoGPT's recipe for a CPU, on characters.
training_config:
  batch_size: 12
  max_steps: 2000
  eval_every: 250
  final_validation_tokens: 131072
  scheduler_type: warmup_cosine
  warmup_steps: 100
  min_lr_ratio: 0.1
  use_clip_grad_norm: true
  clip_grad_norm_max_norm: 1.0
  no_weight_decay: [gamma, beta, bias]
  optimizer:
    type: AdamW
    lr: 1e-3
    beta1: 0.9
    beta2: 0.99
    weight_decay: 0.1

transformer_config:
  model_type: gpt2
  num_blocks: 4
  num_heads: 4
  embedding_dim: 128
  max_sequence_length: 64
  dropout_prob: 0.0
  bias: false
  weight_tying: enabled
