# tt-train's nano-llama. Give the text with --data.
training_config:
  model_config: models/nano-llama.yaml
  tokenizer_type: char
  seed: 5489
  batch_size: 64
  max_steps: 5000
  model_save_interval: 500
  optimizer: {type: AdamW, lr: 3e-4, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.01}

eval_config: {temperature: 0.7, top_k: 50, top_p: 1.0}
