"""tt-train's builders of models that span several chips or several processes."""

from ttml.models.distributed import gpt2, llama, pipeline_parallel

__all__ = ["gpt2", "llama", "pipeline_parallel"]
