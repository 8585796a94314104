"""tt-train's plain loop for a language model: no clipping, schedule or checkpoints. `SFTTrainer` has those."""

from typing import Any

from ttml import ops
from ttml.autograd import Tensor
from ttml.common.data import get_batch
from ttml.common.utils import build_causal_mask
from ttml.core import distributed
from ttml.core.progress import Bar
from ttml.device import DataType, Layout
from ttml.device.numerics.dtypes import Array
from ttml.ops.collectives import vocab_parallel_cross_entropy_loss
from ttml.optimizers import OptimizerBase


def get_batch_ttml(ids: Array, seq_len: int, batch_size: int, use_ddp: bool = False) -> tuple[Tensor, Tensor]:
    """Random windows [B, 1, 1, S] and their next tokens [B, S]. With `use_ddp` the replicas get a part each."""
    mesh = distributed.maybe_mesh() if use_ddp else None
    mapper = mesh.axis_mapper("dp" if mesh.has_axis("dp") and mesh.axis_size("dp") > 1 else None, 0) if mesh else None
    windows, targets = get_batch(ids, seq_len, batch_size)
    x, y = (
        Tensor.from_numpy(each, Layout.ROW_MAJOR, DataType.UINT32, mapper) for each in (windows[:, None, None], targets)
    )
    return x, y


def train(
    cfg: Any, model: Any, optim: OptimizerBase, train_ids: Array, use_ddp: bool = False, use_tp: bool = False
) -> tuple[list[float], list[float]]:
    """Each step's loss; and, as tt-train's stand-in for validation, those of step 1 and of every `eval_every`-th.

    `cfg` has `steps`, `seq_len`, `batch_size`, `gradient_accumulation_steps` and `eval_every`.
    """
    mask, parameters, count = build_causal_mask(cfg.seq_len, True), model.parameters(), cfg.gradient_accumulation_steps

    def accumulate() -> float:
        x, y = get_batch_ttml(train_ids, cfg.seq_len, cfg.batch_size, use_ddp)
        logits = model(x, mask)
        is_split = use_tp and distributed.mesh().axis_index("tp") in distributed.Sharding.from_tensor(logits).axes
        loss = (
            vocab_parallel_cross_entropy_loss(logits, y, "tp") if is_split else ops.loss.cross_entropy_loss(logits, y)
        ) / count
        loss.backward()
        return distributed.mean_over_chips(loss)

    losses = []
    model.train()
    for _ in (bar := Bar(range(cfg.steps))):
        optim.zero_grad()
        losses.append(sum(accumulate() for _ in range(count)))
        if use_ddp:
            distributed.synchronize_gradients(parameters)
        optim.step()
        bar.set_postfix(train_loss=f"{losses[-1]:.4f}", refresh=False)
    return losses, [loss for step, loss in enumerate(losses, 1) if step == 1 or step % cfg.eval_every == 0]
