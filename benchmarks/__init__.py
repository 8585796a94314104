"""ttml beside PyTorch and JAX: `python -m benchmarks --help`."""
