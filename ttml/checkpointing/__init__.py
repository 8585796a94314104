"""Checkpoints: one safetensors file with everything that an exact resume needs. docs/checkpoints.md has the format."""

from ttml.checkpointing.container import FORMAT_VERSION
from ttml.checkpointing.state import load_checkpoint, read_header, save_checkpoint

__all__ = ["FORMAT_VERSION", "load_checkpoint", "read_header", "save_checkpoint"]
