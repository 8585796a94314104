transformer_config:
  model_type: llama
  num_blocks: 6
  num_heads: 6
  num_groups: 3
  embedding_dim: 384
  max_sequence_length: 256
  dropout_prob: 0.0
  theta: 500000.0
