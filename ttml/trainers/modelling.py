"""Applies LoRA, precision and sharding settings to a model, and computes its loss."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ttml import fsdp, ops
from ttml.autograd import Tensor
from ttml.core.distributed import maybe_mesh
from ttml.datasets import Batch
from ttml.datasets.dataloader import IGNORED_LABEL
from ttml.device import DataType
from ttml.device.ops.sharding import describe, to_whole, whole_shape
from ttml.device.runtime import dry
from ttml.models.recompute import RunnerType
from ttml.models.transformer import BaseTransformer
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel
from ttml.modules.lora import without_lora
from ttml.ops.collectives import vocab_parallel_cross_entropy_loss
from ttml.ops.losses import ReduceType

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
                f"SFTTrainer: gradient_checkpointing needs one of ttml's transformers, not {model.get_name()}; "
                "call ttml.models.memory_efficient_runner in its forward instead"
            )
        for transformer in transformers:
            transformer.runner_type = RunnerType.MemoryEfficient
    return LoraModel(model, lora) if lora else model


def shard(model: AbstractModuleBase, reshard_after_forward: bool, replicate: Sequence[str]) -> None:
    """Split each block over the mesh's `fsdp` axis, and then whatever is left."""
    root = without_lora(model)
    for module in (*getattr(root, "blocks", ()), root):
        fsdp.fully_shard(module, reshard_after_forward=reshard_after_forward, replicate=replicate)


def takes_mask(model: AbstractModuleBase) -> bool:
    """Whether the model is called as tt-train's are, with a mask after its input."""
    try:
        inspect.signature(without_lora(model).forward).bind("input", "mask")
    except TypeError:
        return False
    return True


def loss_of(model: AbstractModuleBase, loss: Callable[[Tensor, Batch], Tensor], batch: Batch, *mask: Any) -> Tensor:
    return loss(model(batch.input_ids, *mask), batch)


def masked_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """The mean over the labels that count. A tensor-parallel model's logits are split by vocabulary, and stay so."""
    loss: Callable[..., Tensor] = ops.loss.cross_entropy_loss
    if _is_split_by_tp(logits) and not _is_split_by_tp(batch.labels):
        loss = functools.partial(vocab_parallel_cross_entropy_loss, cluster_axis="tp")
    if batch.loss_mask is None:
        return loss(logits, batch.labels)
    return ops.unary.mean(loss(logits, batch.labels, reduce=ReduceType.NONE) * batch.loss_mask)


def _is_split_by_tp(tensor: Tensor) -> bool:
    mesh = maybe_mesh()
    return mesh is not None and mesh.has_axis("tp") and mesh.axis_index("tp") in describe(tensor.value).axes


def truncated_count(batch: Batch) -> float:
    """This rank's share of the batch's examples that lost every label."""
    return batch.truncated / batch.copies if isinstance(batch, Batch) else 0


def label_count(batch: Batch, is_default_loss: bool) -> float:
    """The number of terms that the batch's loss is a mean of, and so its weight among other batches."""
    if not isinstance(batch, Batch) or not isinstance(batch.labels, Tensor):  # a script's own kind, for its own loss
        return 1.0
    count: Any = math.prod(whole_shape(batch.labels.value))
    if batch.loss_mask is not None and not dry.active():
        mask = to_whole(batch.loss_mask.value)
        # The default loss divides by every position, unless the mask was scaled to make up for that.
        if not is_default_loss or not mask.any() or math.isclose(mask.mean(), 1, rel_tol=0.01):
            count = np.count_nonzero(mask)
    elif batch.labels.dtype is DataType.INT32 and not dry.active():
        count = np.count_nonzero(to_whole(batch.labels.value) != IGNORED_LABEL)
    return float(count / batch.copies)
