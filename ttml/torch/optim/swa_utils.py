"""Averages of a model's weights over training: with equal shares (stochastic weight averaging), or exponential."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import ttml
from ttml import Tensor
from ttml.ops.in_place import form_of
from ttml.torch._devices import check_device
from ttml.torch._names import lacking
from ttml.torch.nn.modules.batchnorm import _BatchNorm
from ttml.torch.nn.modules.module import Module
from ttml.torch.optim.lr_scheduler import LRScheduler, PerGroup, _falling_cosine, _for_each_group
from ttml.torch.optim.optimizer import Optimizer

__getattr__ = lacking(__name__)

Average = Callable[[Tensor, Tensor, Any], Tensor]
"""The next average, from the last, the newest value and how many values the last one holds."""
Averages = Callable[[list[Tensor], list[Tensor], Any], None]
"""The same for lists, in place."""


def get_swa_avg_fn() -> Average:
    return lambda average, newest, count: average + (newest - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay is {decay}; give a number from 0 to 1")
    return lambda average, newest, count: decay * average + (1 - decay) * newest


def _for_lists(function: Average) -> Averages:
    @ttml.no_grad()
    def update(averages: list[Tensor], newest: list[Tensor], count: Any) -> None:
        for average, each in zip(averages, newest, strict=True):
            if average.is_floating_point():  # in place, where a bfloat16 average keeps its small updates
                form_of(lambda *operands: function(*operands))(average, each, count)
            else:
                average.copy_(function(average, each, count))

    return update


def get_swa_multi_avg_fn() -> Averages:
    return _for_lists(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> Averages:
    return _for_lists(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, whose parameters `update_parameters` averages. Its buffers are copied, or also averaged."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: give avg_fn or multi_avg_fn, and not both")
        check_device(device)
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", ttml.tensor(0))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @ttml.no_grad()
    def update_parameters(self, model: Module) -> None:
        own, given = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        count = len(own) if self.use_buffers else len(list(model.parameters()))
        averaged = count if self.n_averaged else 0
        if averaged:
            update = self.multi_avg_fn or _for_lists(self.avg_fn or get_swa_avg_fn())
            update(own[:averaged], given[:averaged], self.n_averaged)
        for tensor, newest in zip(own[averaged:], given[averaged:], strict=True):
            tensor.copy_(newest)
        self.n_averaged.add_(1)


@ttml.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Work out the statistics of every batch norm afresh, over one pass. A batch is the input, or starts with it."""
    check_device(device)
    momentums = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momentums:
        return
    for norm in momentums:
        norm.reset_running_stats()
        norm.momentum = None
    was_training = model.training
    model.train()
    for batch in loader:
        model(batch[0] if isinstance(batch, list | tuple) else batch)
    for norm, momentum in momentums.items():
        norm.momentum = momentum
    model.train(was_training)


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` over `anneal_epochs`, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear") or anneal_epochs < 0:
            raise ValueError(
                f"SWALR: anneal_strategy {anneal_strategy!r} must be 'cos' or 'linear', "
                f"and anneal_epochs {anneal_epochs} 0 or more"
            )
        for group, lr in zip(optimizer.param_groups, _for_each_group(optimizer, "swa_lr", swa_lr), strict=True):
            group["swa_lr"] = lr
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way that is still to go."""
        progress = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return _falling_cosine(progress) if self.anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        ratio = now / before if before else 0
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * ratio for group in self.optimizer.param_groups]
