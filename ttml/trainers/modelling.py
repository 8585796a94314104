"""What the training loop does to a model, and with it."""

import dataclasses
import inspect
import math
from collections.abc import Mapping

from ttml.autograd import Tensor
from ttml.datasets import Batch
from ttml.device import DataType
from ttml.device.ops.sharding import to_whole
from ttml.models.runner import RunnerType
from ttml.models.transformer import BaseTransformer
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel, ModuleBase
from ttml.mpi import World
from ttml.ops.loss import ReduceType, cross_entropy_loss
from ttml.ops.unary import mean

DTYPES = {
    **dict.fromkeys(["bfloat16", "bf16"], DataType.BFLOAT16),
    **dict.fromkeys(["float32", "fp32"], DataType.FLOAT32),
}


def prepared(
    model: AbstractModuleBase, recompute: bool, lora: LoraConfig | None, precision: Mapping[str, str]
) -> AbstractModuleBase:
    if master_dtype := precision.get("master_dtype"):
        if master_dtype not in DTYPES:
            raise ValueError(f"SFTTrainer: master_dtype is {master_dtype!r}; use one of {', '.join(DTYPES)}")
        model.to(DTYPES[master_dtype])
    if recompute:
        transformers = [module for module in model.modules() if isinstance(module, BaseTransformer)]
        if not transformers:
            raise ValueError(
                f"SFTTrainer: gradient_checkpointing needs a NanoGPT or a Llama, not {model.get_name()}; "
                "call ttml.models.memory_efficient_runner in its forward instead"
            )
        for transformer in transformers:
            transformer.runner_type = RunnerType.MemoryEfficient
    return LoraModel(model, lora) if lora else model


def without_lora(model: AbstractModuleBase) -> AbstractModuleBase:
    return model.model if isinstance(model, LoraModel) else model


def takes_mask(model: AbstractModuleBase) -> bool:
    """Whether the model is called as tt-train's are, with a mask after its input."""
    try:
        inspect.signature(without_lora(model).forward).bind("input", "mask")
    except TypeError:
        return False
    return True


def masked_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    if batch.loss_mask is None:
        return cross_entropy_loss(logits, batch.labels)
    return mean(cross_entropy_loss(logits, batch.labels, ReduceType.NONE) * batch.loss_mask)


def weighed_over_ranks(batch: Batch, world: World) -> Batch:
    """A rank's part of a loader's batch. A mask that was scaled by its own labels is scaled by those of all parts."""
    if world.size == 1 or batch.loss_mask is None or batch.examples is None:
        return batch
    mask = to_whole(batch.loss_mask.value).astype(float)
    count = int((mask != 0).sum())
    counts, scaled = zip(*world.gather((count, not count or math.isclose(mask.mean(), 1, rel_tol=0.01))), strict=True)
    share = count * world.size / max(sum(counts), 1) if all(scaled) else 1
    return dataclasses.replace(batch, loss_mask=batch.loss_mask * share)


def saved_tensors(model: ModuleBase) -> dict[str, Tensor]:
    """The parameters, and beside them the buffers, such as a batch norm's running statistics."""
    buffers = {name.replace(".", "/"): tensor for name, tensor in model.named_buffers(model.get_name())}
    return {**model.parameters(), **buffers}
