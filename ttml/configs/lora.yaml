# `ttml train lora --from MODEL`: freeze the model, and train low-rank adapters on its attention.
training_config:
  batch_size: 4
  max_steps: 200
  eval_every: 50
  logging_interval: 10
  validation_tokens: 4096
  scheduler_type: warmup_cosine
  use_clip_grad_norm: true
  optimizer: {type: AdamW, lr: 1e-3}

lora_config:
  rank: 8
  alpha: 16
  target_modules: ['attn\.(\w_proj|c_attn|w\w+)$'] # by Hugging Face's names, and DeepSeek's
