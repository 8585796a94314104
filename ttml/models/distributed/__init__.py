"""tt-train's builders of models that span several chips or several processes."""

from ttml.models.distributed import llama, pipeline_parallel

__all__ = ["llama", "pipeline_parallel"]
