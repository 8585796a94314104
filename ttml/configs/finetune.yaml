# What `ttml train --from MODEL` runs by default: a short fine-tune of every weight.
training_config:
  batch_size: 4
  max_steps: 200
  eval_every: 50
  logging_interval: 10
  validation_tokens: 4096
  scheduler_type: warmup_cosine
  use_clip_grad_norm: true
  optimizer: {type: AdamW, lr: 5e-5}
