training_config:
  seed: 5489
  batch_size: 4
  gradient_accumulation_steps: 1
  max_steps: 4
  num_epochs: 0
  eval_every: 200
  model_save_interval: 500
  logging_interval: 50
  data_path: /tmp/corpus.txt
  encoding: utf-8
  tokenizer_type: char
  validation_fraction: 0.1
  validation_tokens: 8192
  dtype: float32
  scheduler_type: warmup_cosine
  warmup_ratio: 0.1
  min_lr_ratio: 0.01
  lr_schedule_steps: 20
  use_clip_grad_norm: true
  clip_grad_norm_max_norm: 1.0
  no_weight_decay:
  - bias
  optimizer:
    lr: 0.02
  warmup_steps: 2
eval_config:
  temperature: 0.8
  sample_tokens: 0
transformer_config:
  num_blocks: 1
  num_heads: 2
  embedding_dim: 8
  max_sequence_length: 8
  dropout_prob: 0.0
