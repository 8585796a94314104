transformer_config:
  model_type: gpt2
  num_blocks: 6
  num_heads: 6
  embedding_dim: 384
  max_sequence_length: 256
  dropout_prob: 0.2
  positional_embedding_type: trainable
