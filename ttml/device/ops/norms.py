"""Layer, RMS and batch normalisation."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.card.program import ARITHMETIC, SERIES_CYCLES, Compute
from ttml.device.kernels.forms import Form
from ttml.device.kernels.schedule import tile_grid
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.numerics.hardware import tt_train
from ttml.device.ops.layer_checks import require_floats, require_vectors
from ttml.device.ops.views import permute, view_reshape
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.replayed import replayed
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, memory_order


def _standardize(x: Block, epsilon: Block, centred: bool) -> tuple[Block, Block]:
    x = x - x.mean(axis=-1, keepdims=True) if centred else x
    inverse_deviation = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)
    return x * inverse_deviation, inverse_deviation


def scale_and_shift(x: Block, gamma: Block, beta: Block) -> Block:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta


def _forward(x: Block, gamma: Block, beta: Block, epsilon: Block, *, centred: bool) -> Block:
    return scale_and_shift(_standardize(x, epsilon, centred)[0], gamma, beta)


def _backward(grad: Block, x: Block, gamma: Block, epsilon: Block, *, centred: bool, wanted: Sequence[bool]) -> Block:
    normal, inverse_deviation = _standardize(x, epsilon, centred)
    scaled = grad if gamma is None else grad * gamma
    drift = normal * (scaled * normal).mean(axis=-1, keepdims=True)
    drift = drift + scaled.mean(axis=-1, keepdims=True) if centred else drift
    gradients = (scaled - drift) * inverse_deviation, (grad * normal).sum(axis=0), grad.sum(axis=0)
    return tuple(itertools.compress(gradients, wanted))


_NAMES = {True: "layernorm", False: "rmsnorm"}
FORWARD = {centred: Kernel(_forward, name, hardware=Form(tt_train.norm)) for centred, name in _NAMES.items()}
_BACKWARD = {
    centred: Kernel(_backward, f"{name}_backward", hardware=Form(tt_train.norm_backward))
    for centred, name in _NAMES.items()
}


@planner
def _check(op: str, x: Spec, gamma: Spec | None, beta: Spec | None, epsilon: float) -> None:
    if not x.shape:
        raise ValueError(f"{op}: the input is a scalar; it needs an axis to normalise")
    if not epsilon >= 0:
        raise ValueError(f"{op}: epsilon is {epsilon}; it must be zero or more")
    require_floats(op, input=x)
    require_vectors(op, x.shape[-1], weight=gamma, bias=beta)


def _statistic(x: Tensor) -> Tensor:
    return on_card.temporary((*x.spec.shape[:-1], 1), x.spec.dtype)


def _fused(x: Tensor, passes: int, centred: bool) -> dict[str, Any]:
    """tt-train's kernel makes `passes` over each tile, and about ten more and a root or reciprocal for each row."""
    columns = max(tile_grid(x.spec.shape)[1], 1)
    work = Compute(passes + 10 / columns, SERIES_CYCLES / columns, round_trips=0.5)
    return on_card.by_rows(x, work, "source" if centred else "measured")


def _times(a: Tensor, b: Tensor | None, result: Tensor | None = None) -> Tensor:
    return on_card.step("multiply", [a, b], result, work=ARITHMETIC)


def _row_mean(x: Tensor) -> Tensor:
    return on_card.reduced("mean", x, (*x.shape[:-1], 1))


def _norm_on_card(
    y: Tensor, x: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool, fused: bool = True
) -> None:
    if fused:
        statistics = [_statistic(x) for _ in range(1 + centred)]
        on_card.run(_NAMES[centred], [x, gamma, beta], [y, *statistics], **_fused(x, 14 if centred else 8, centred))
        on_card.save_with(y, *statistics)
    else:
        variance = on_card.step("add", [_row_mean(_times(x, x))], work=ARITHMETIC)
        inverse = on_card.step("rsqrt", [variance], work=Compute(2, SERIES_CYCLES))
        normal = _times(x, inverse)
        on_card.save_with(_times(normal, gamma, y), normal, inverse)


@on_card.declared_by(_norm_on_card)
def normalize(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool, fused: bool = True
) -> Tensor:
    """The result has the shape and dtype of `x`. Unless it is `fused`, the card makes an RMS norm of ttnn's ops."""
    spec = x.spec
    _check(_NAMES[centred], spec, gamma.spec if gamma else None, beta.spec if beta else None, epsilon)
    y = FORWARD[centred](x, gamma, beta, epsilon, centred=centred, dtype=spec.dtype)
    return y if y.spec.shape == spec.shape else view_reshape(y, spec.shape)


def _sum_terms(terms: Tensor, total: Tensor | None, axes: Sequence[int], dtype: DataType | None = None) -> None:
    """Sum one axis at a time, as ttnn does, with partial sums in `dtype`. The rows are last, on a core a column."""
    width = terms.spec.shape[-1]
    for axis in axes:
        terms = on_card.reduced("sum", terms, (*terms.shape[:axis], 1, *terms.shape[axis + 1 :]), dtype=dtype)
    on_card.reduced("sum", terms, (width,), total)


def _backward_on_card(
    grads: Sequence[Tensor | None],
    grad: Tensor,
    x: Tensor,
    gamma: Tensor | None,
    epsilon: float,
    centred: bool,
    wanted: tuple[bool, ...],
    fused: bool = True,
) -> None:
    """Each parameter's terms are a whole tensor, which further programs sum. All are made, wanted or not."""
    dx, leading, statistic = grads[0] or on_card.like(x), range(len(x.spec.shape) - 2), _statistic(x)
    if not fused:
        _sum_terms(_times(grad, x), grads[1], leading)
        scaled = _times(grad, gamma)
        drift = _times(x, _row_mean(_times(scaled, x)))
        _times(on_card.step("subtract", [scaled, drift], work=ARITHMETIC), statistic, dx)
        return
    terms = [on_card.like(x) for _ in range(1 + centred)]
    reads = [grad, x, gamma, *[statistic] * len(terms)]
    on_card.run(f"{_NAMES[centred]}_backward", reads, [dx, *terms], **_fused(x, 22 if centred else 24, centred))
    for each, total in zip(terms, grads[1:], strict=False):
        _sum_terms(each, total, () if centred else leading[::-1], FLOAT32)


@on_card.declared_by(_backward_on_card)
def normalize_backward(
    grad: Tensor,
    x: Tensor,
    gamma: Tensor | None,
    epsilon: float,
    centred: bool,
    wanted: tuple[bool, ...],
    fused: bool = True,
) -> list[Tensor | None]:
    """The gradients of x, gamma and beta, with None for those not `wanted`."""
    results = iter(_BACKWARD[centred].several(grad, x, gamma, epsilon, centred=centred, wanted=wanted))
    return [next(results) if needed else None for needed in wanted]


class Channels(NamedTuple):
    """Shows tensors to the kernels with contiguous rows: as [C, N, rest] if `planar`, and otherwise [N, rest, C]."""

    shape: Sizes
    flat: Sizes  # [N, C, rest]
    planar: bool

    @property
    def samples(self) -> int:
        return self.flat[0] * self.flat[2]

    def rows(self, tensor: Tensor) -> Tensor:
        return permute(view_reshape(tensor, self.flat), (1, 0, 2) if self.planar else (0, 2, 1))

    def restored(self, rows: Tensor) -> Tensor:
        return view_reshape(permute(rows, (1, 0, 2) if self.planar else (0, 2, 1)), self.shape)

    def vectors(self, *tensors: Tensor | None) -> list[Tensor | None]:
        shape = (self.flat[1], 1, 1) if self.planar else (self.flat[1],)
        return [tensor and view_reshape(tensor, shape) for tensor in tensors]

    def sums(self, kernel: Kernel, *operands: Tensor | float | None) -> list[Tensor]:
        results = kernel.several(*operands, planar=self.planar, groups=int(self.planar), dtype=FLOAT32)
        return [view_reshape(result, self.flat[1:2]) for result in results]


@planner
def plan_channels(x: Spec, vectors: tuple[Spec | None, ...], training: bool, epsilon: float) -> Channels:
    """`vectors` are the running mean and variance, the weight and the bias."""
    if len(x.shape) < 2:
        raise ValueError(f"batch_norm: the input has shape {x.shape}; it must be [N, C, ...]")
    batch, channels, *rest = x.shape
    require_floats("batch_norm", input=x)
    names = ("running_mean", "running_var", "weight", "bias")
    require_vectors("batch_norm", channels, **dict(zip(names, vectors, strict=True)))
    if (vectors[0] is None) != (vectors[1] is None) or not (training or vectors[0]):
        raise ValueError("batch_norm: give both running_mean and running_var, or neither and training=True")
    if not epsilon >= 0:
        raise ValueError(f"batch_norm: eps is {epsilon}; it must be zero or more")
    flat = (batch, channels, math.prod(rest))
    if training and batch * flat[2] == 1:
        raise ValueError(f"batch_norm: shape {x.shape} has one value for each channel; train on a larger batch")
    return Channels(x.shape, flat, planar=flat[2] != 1 and memory_order(x.strides)[-1] != 1)


def _total(x: Block, planar: bool) -> Block:
    return (x.sum(axis=-1, keepdims=True) if planar else x).sum(axis=0)


@Kernel
def _batch_mean(x: Block, samples: Block, *, planar: bool) -> Block:
    return _total(x, planar) / samples


@Kernel
def _inverse_deviation(variance: Block, epsilon: Block) -> Block:
    return 1 / np.sqrt(variance + epsilon)


@Kernel
def _batch_variance(x: Block, mean: Block, samples: Block, epsilon: Block, *, planar: bool) -> tuple[Block, Block]:
    variance = _total(np.square(x - mean), planar) / samples
    return variance, _inverse_deviation.function(variance, epsilon)


@Kernel
def running_average(old: Block, new: Block, correction: Block, momentum: Block) -> Block:
    return old * (1 - momentum) + new * (correction * momentum)


@Kernel
def _batch_norm(x: Block, mean: Block, inverse_deviation: Block, gamma: Block, beta: Block) -> Block:
    return scale_and_shift((x - mean) * inverse_deviation, gamma, beta)


def _normalized(
    x: Tensor, mean: Tensor, inverse: Tensor, gamma: Tensor | None, beta: Tensor | None, channels: Channels
) -> Tensor:
    return channels.restored(
        _batch_norm(channels.rows(x), *channels.vectors(mean, inverse, gamma, beta), dtype=x.dtype)
    )


@replayed
def batch_norm_by_running(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, mean: Tensor, variance: Tensor, channels: Channels, eps: float
) -> Sequence[Tensor]:
    """The result, and each channel's inverse deviation."""
    inverse = _inverse_deviation(variance, eps, dtype=FLOAT32)
    return _normalized(x, mean, inverse, gamma, beta, channels), inverse


@replayed
def batch_norm_by_batch(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    channels: Channels,
    eps: float,
    momentum: float,
) -> Sequence[Tensor]:
    """The result, each channel's mean and inverse deviation, and the next values of any running statistics."""
    rows, count, running = channels.rows(x), channels.samples, []
    (mean,) = channels.sums(_batch_mean, rows, max(count, 1))
    variance, inverse = channels.sums(_batch_variance, rows, *channels.vectors(mean), max(count, 1), eps)
    if running_mean and running_var and count:
        running.append(running_average(running_mean, mean, 1.0, momentum))
        running.append(running_average(running_var, variance, count / (count - 1), momentum))
    return _normalized(x, mean, inverse, gamma, beta, channels), mean, inverse, *running


@Kernel
def _batch_norm_sums(grad: Block, x: Block, mean: Block, inverse_deviation: Block, *, planar: bool) -> Block:
    return _total(grad * (x - mean) * inverse_deviation, planar), _total(grad, planar)


@Kernel
def _batch_norm_backward(
    grad: Block, x: Block, mean: Block, inverse: Block, gamma: Block, gamma_sum: Block, beta_sum: Block, share: Block
) -> Block:
    if share is not None:  # the statistics came from x too
        grad = grad - beta_sum * share - (x - mean) * (inverse * gamma_sum * share)
    return grad * (inverse if gamma is None else inverse * gamma)


@replayed
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    gamma: Tensor | None,
    mean: Tensor,
    inverse: Tensor,
    channels: Channels,
    training: bool,
    wanted: tuple[bool, ...],
) -> list[Tensor | None]:
    """The gradients of x, gamma and beta; those not `wanted` may be None."""
    common = [channels.rows(grad), channels.rows(x), *channels.vectors(mean, inverse)]
    sums: Sequence[Tensor | None] = (None, None)
    if training or any(wanted[1:]):
        sums = channels.sums(_batch_norm_sums, *common)
    if not wanted[0]:
        return [None, *sums]
    share = 1 / max(channels.samples, 1) if training else None
    rows = _batch_norm_backward(*common, *channels.vectors(gamma, *sums), share, dtype=x.dtype)
    return [channels.restored(rows), *sums]


# Group norm runs batch norm's kernels on each image by itself, and a small one that joins the channels of a group.


class Groups(NamedTuple):
    """Shows tensors to the kernels with contiguous rows: as [N, C, 1, rest] if `planar`, and otherwise [N, rest, C]."""

    shape: Sizes
    flat: Sizes  # [N, C, rest]
    number: int
    planar: bool

    def rows(self, tensor: Tensor) -> Tensor:
        if self.planar:
            return view_reshape(tensor, (*self.flat[:2], 1, self.flat[2]))
        return permute(view_reshape(tensor, self.flat), (0, 2, 1))

    def restored(self, rows: Tensor) -> Tensor:
        return view_reshape(rows if self.planar else permute(rows, (0, 2, 1)), self.shape)

    def beside_rows(self, *tensors: Tensor | None) -> list[Tensor | None]:
        """Tensors with a value for each channel, or for each channel of each image."""
        shape = (-1, self.flat[1], 1, 1) if self.planar else (-1, 1, self.flat[1])
        return [tensor and view_reshape(tensor, shape) for tensor in tensors]

    def by_group(self, *tensors: Tensor | None) -> list[Tensor | None]:
        return [tensor and view_reshape(tensor, (-1, self.number, self.flat[1] // self.number)) for tensor in tensors]

    def sums(self, kernel: Kernel, *operands: Tensor | float | None) -> list[Tensor | None]:
        return self.by_group(*kernel.several(*operands, planar=self.planar, groups=1 + self.planar, dtype=FLOAT32))


@planner
def plan_groups(op: str, x: Spec, count: int, gamma: Spec | None, beta: Spec | None, epsilon: float) -> Groups:
    if len(x.shape) < 2 or count < 1 or x.shape[1] % count or not x.shape[1]:
        raise ValueError(f"{op}: the input has shape {x.shape}; it must be [N, C, ...], with C a multiple of {count}")
    require_floats(op, input=x)
    require_vectors(op, x.shape[1], weight=gamma, bias=beta)
    if not epsilon >= 0:
        raise ValueError(f"{op}: eps is {epsilon}; it must be zero or more")
    rest = math.prod(x.shape[2:])
    return Groups(x.shape, (*x.shape[:2], rest), count, planar=rest != 1 and memory_order(x.strides)[-1] != 1)


def _over_group(x: Block) -> Block:
    return x.mean(axis=-1, keepdims=True) + np.zeros_like(x)


@Kernel
def _joined_statistics(mean: Block, variance: Block, epsilon: Block) -> tuple[Block, Block, Block]:
    centre = _over_group(mean)
    variance = _over_group(variance + np.square(mean - centre))
    return centre, variance, 1 / np.sqrt(variance + epsilon)


_group_norm = Kernel(_batch_norm.function, "group_norm")


@replayed
def group_norm(x: Tensor, gamma: Tensor | None, beta: Tensor | None, groups: Groups, eps: float) -> Sequence[Tensor]:
    """The result, and for each channel of each image its group's mean, variance and inverse deviation."""
    rows, samples = groups.rows(x), max(groups.flat[2], 1)
    (own_mean,) = groups.sums(_batch_mean, rows, samples)
    own_variance, _ = groups.sums(_batch_variance, rows, *groups.beside_rows(own_mean), samples, eps)
    mean, variance, inverse = _joined_statistics.several(own_mean, own_variance, eps)
    y = _group_norm(rows, *groups.beside_rows(mean, inverse, gamma, beta), dtype=x.dtype)
    return groups.restored(y), mean, variance, inverse


@Kernel
def _group_drifts(gamma_sum: Block, beta_sum: Block, gamma: Block, samples: Block) -> tuple[Block, ...]:
    return tuple(_over_group(each if gamma is None else each * gamma) / samples for each in (gamma_sum, beta_sum))


@Kernel
def _group_norm_backward(
    grad: Block, x: Block, mean: Block, inverse: Block, gamma: Block, slope: Block, offset: Block
) -> Block:
    return ((grad if gamma is None else grad * gamma) - offset - (x - mean) * (inverse * slope)) * inverse


@replayed
def group_norm_backward(
    grad: Tensor, x: Tensor, gamma: Tensor | None, mean: Tensor, inverse: Tensor, groups: Groups, to_input: bool
) -> list[Tensor | None]:
    """The gradient of x if `to_input`, and those of gamma and beta for each image, as [N, C]."""
    common = [groups.rows(grad), groups.rows(x), *groups.beside_rows(mean, inverse)]
    sums, of_x = groups.sums(_batch_norm_sums, *common), None
    if to_input:
        drifts = _group_drifts.several(*sums, *groups.by_group(gamma), max(groups.flat[2], 1), dtype=FLOAT32)
        of_x = groups.restored(_group_norm_backward(*common, *groups.beside_rows(gamma, *drifts), dtype=x.dtype))
    return [of_x, *(each and view_reshape(each, groups.flat[:2]) for each in sums)]
