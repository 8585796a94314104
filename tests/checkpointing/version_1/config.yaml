training_config:
  seed: 5489
  batch_size: 8
  gradient_accumulation_steps: 1
  max_steps: 80
  num_epochs: 0
  eval_every: 200
  model_save_interval: 500
  logging_interval: 50
  data_path: corpus.txt
  encoding: utf-8
  tokenizer_type: char
  validation_fraction: 0.1
  validation_tokens: 8192
  dtype: bfloat16
  scheduler_type: identity
  warmup_ratio: 0.1
  min_lr_ratio: 0.01
  lr_schedule_steps: 0
  use_clip_grad_norm: false
  clip_grad_norm_max_norm: 1.0
  no_weight_decay: []
  optimizer:
    lr: 0.02
eval_config:
  temperature: 0.8
  sample_tokens: 12
transformer_config:
  num_blocks: 1
  num_heads: 1
  embedding_dim: 8
  max_sequence_length: 8
  dropout_prob: 0.0
  weight_tying: enabled
