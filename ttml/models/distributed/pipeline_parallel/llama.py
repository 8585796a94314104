"""A Llama in stages, one on each rank. The stages take turns: micro-batches do not overlap."""

from dataclasses import dataclass, field, replace
from typing import Any

from ttml import device
from ttml.autograd import AutoContext, Function, Tensor
from ttml.device.mesh.ranks import DistributedContext
from ttml.device.ops import sockets
from ttml.lazy import is_lazy_init_enabled, lazy_init, materialize_module
from ttml.models.kv_cache import KvCache
from ttml.models.llama.builder import CppLlama, CppLlamaConfig, llama_config
from ttml.models.llama.config import LlamaConfig
from ttml.models.transformer import Mask, WeightTyingType


@dataclass(slots=True)
class PipelineParallelConfig:
    num_blocks: int = 0
    blocks_per_rank: dict[int, int] = field(default_factory=dict)

    def blocks_of(self, rank: int, ranks: int) -> range:
        counts = [self.blocks_per_rank.get(each, 0) for each in range(ranks)]
        if len(self.blocks_per_rank) != ranks or min(counts) < 1 or sum(counts) != self.num_blocks:
            raise ValueError(
                f"blocks_per_rank is {self.blocks_per_rank}; share the {self.num_blocks} blocks among ranks 0 to "
                f"{ranks - 1}, with 1 or more for each"
            )
        return range(sum(counts[:rank]), sum(counts[: rank + 1]))


class _Receive(Function):
    @staticmethod
    def forward(ctx: Any, ranks: DistributedContext) -> device.Tensor:
        ctx.ranks = ranks
        return sockets.receive(ranks, ranks.rank() - 1)

    @staticmethod
    def backward(ctx: Any, grad: device.Tensor) -> None:
        sockets.send(grad, ctx.ranks, ctx.ranks.rank() - 1)


class _Send(Function):
    @staticmethod
    def forward(ctx: Any, ranks: DistributedContext, x: Tensor) -> device.Tensor:
        ctx.ranks = ranks
        sockets.send(x.value, ranks, ranks.rank() + 1)
        return x.value

    @staticmethod
    def backward(ctx: Any, grad: device.Tensor) -> device.Tensor:
        return sockets.receive(ctx.ranks, ctx.ranks.rank() + 1, like=grad)


class PipelineParallelLlama(CppLlama):
    """This rank's stage. Every rank calls it with the ids, and only the last gets logits.

    The others get what they passed on. Calling `backward()` on that waits for its gradient from the next stage.
    """

    def __init__(self, config: LlamaConfig, stages: PipelineParallelConfig) -> None:
        ranks = AutoContext.get_instance().get_distributed_context()
        if stages.num_blocks != config.num_hidden_layers:
            raise ValueError(f"the pipeline has {stages.num_blocks} blocks, but the model {config.num_hidden_layers}")
        own = stages.blocks_of(ranks.rank(), ranks.size())
        with lazy_init():  # so that the other stages' weights are never made
            super().__init__(replace(config, weight_tying=WeightTyingType.Disabled))  # the two ends are ranks apart
        self.is_first, self.is_last = own.start == 0, own.stop == stages.num_blocks
        others = [f"llama_block_{number}" for number in range(stages.num_blocks) if number not in own]
        for name in others + ["tok_emb"] * (not self.is_first) + ["ln_fc", "fc"] * (not self.is_last):
            delattr(self, name)
        self.blocks = self.blocks[own.start : own.stop]
        if not is_lazy_init_enabled():
            materialize_module(self)

    def _logits_of(self, ids: Tensor, mask: Mask, kv_cache: KvCache | None, last_only: bool) -> Tensor:
        if kv_cache is not None or last_only:
            raise ValueError("a pipeline stage only trains: it takes no kv_cache or last_only")
        ranks = AutoContext.get_instance().get_distributed_context()
        x = self.through_blocks(self.embed(self._checked(ids, 0), 0) if self.is_first else _Receive.apply(ranks), mask)
        passed: Tensor = self.logits(self.final_norm(x)) if self.is_last else _Send.apply(ranks, x)
        return passed


def create_llama_model(
    config: CppLlamaConfig, pipeline_parallel_config: PipelineParallelConfig, is_tensor_parallel: bool = False
) -> PipelineParallelLlama:
    return PipelineParallelLlama(replace(llama_config(config), use_tp=is_tensor_parallel), pipeline_parallel_config)
