"""Models whose blocks are divided among the ranks of an MPI job."""

from ttml.models.distributed.pipeline_parallel import llama

__all__ = ["llama"]
