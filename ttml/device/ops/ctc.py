"""Connectionist temporal classification's forward-backward algorithm, in logarithms.

A target has a *state* for each label, and for a blank before, between and after them. Tensors are [time, state, batch],
so that a step reads its neighbouring states as whole rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.lower import plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.scatters import add_at, take
from ttml.device.ops.views import WHOLE, broadcast_to, locate, pick, slice_dim, transpose
from ttml.device.runtime.capture import Tensors, traced
from ttml.device.runtime.kernel import COLUMN, ROW, Index, Kernel
from ttml.device.runtime.launch import launch
from ttml.device.tensor import Tensor, view_of

IMPOSSIBLE = -1e30  # a log probability: minus infinity would give NaN gradients
MARGIN = 2  # impossible states at each end, as far as a step reaches
LONGEST_TRACE = 128  # steps. Longer inputs seldom have the same length again


class Targets(NamedTuple):
    classes: Tensor  # [S, N]
    may_skip: Tensor  # [S + MARGIN, N]: whether a state may follow the one two before it
    last: Tensor  # [N]: the final blank's state
    lengths: Tensor  # [N]: of the inputs


@Kernel
def ctc_step(
    stay: Block, move: Block, skip: Block, may_skip: Block, emitted: Block, lengths: Block, time: Block
) -> Block:
    paths = stay, move, np.where(may_skip, skip, IMPOSSIBLE)
    peak = np.maximum(np.maximum(stay, move), paths[2])
    total = peak + np.log(sum(np.exp(each - peak) for each in paths)) + emitted
    return np.where(time < lengths, np.maximum(total, IMPOSSIBLE), stay)


@Kernel
def ctc_end(paths: Block, state: Block, last: Block) -> Block:
    """A path ends on the last label or the blank after it. The states lie along the row."""
    ends = np.where((state == last) | (state == last - 1), paths, IMPOSSIBLE)
    peak = ends.max(-1, keepdims=True)
    return peak + np.log(np.exp(ends - peak).sum(-1, keepdims=True))


@Kernel
def _ctc_start(row: Block, state: Block) -> Block:
    return np.where(row - MARGIN == state, 0.0, IMPOSSIBLE)


def _paths(emitted: Tensor, targets: Targets, reverse: bool) -> Tensor:
    """The log probability of all paths from the start, or from the end, to each state between each two times."""
    times, states, batch = emitted.shape
    shape, direction = (times + 1, states + 2 * MARGIN, batch), -1 if reverse else 1
    padded = _ctc_start(ROW, targets.last if reverse else 0, shape=shape, dtype=FLOAT32)
    paths = slice_dim(padded, 1, MARGIN, -MARGIN)
    may_skip = slice_dim(targets.may_skip, 0, MARGIN * reverse, MARGIN * reverse + states)
    if not emitted.spec.size:
        return paths
    row, emitted_row = (locate(each.spec, (0,))[0] for each in (paths, emitted))
    plan = plan_kernel(
        ctc_step.definition, row, row, row, may_skip.spec, emitted_row, targets.lengths.spec, int, out=(row,)
    )
    (step, state, _), emitted_step = padded.spec.byte_strides, emitted.spec.byte_strides[0]
    for time in range(times)[::direction]:
        start = (time + reverse) * step
        before = [view_of(paths, row, start - direction * reach * state) for reach in range(MARGIN + 1)]
        operands = *before, may_skip, view_of(emitted, emitted_row, time * emitted_step), targets.lengths, time
        launch(plan, operands, (view_of(paths, row, start + direction * step),))
    return paths


def _run(function: Callable[..., Tensors], times: int, constants: tuple[int, ...], *tensors: Tensor) -> Any:
    """A short run whose shapes have come up before is one command."""
    return (times <= LONGEST_TRACE and traced(function, constants, tensors)) or function(*constants, *tensors)


def _forward(log_probs: Tensor, *fields: Tensor) -> Tensors:
    targets = Targets(*fields)
    classes = broadcast_to(targets.classes, (log_probs.shape[0], *targets.classes.shape))
    emitted = take(transpose(log_probs, 1, 2), 1, classes)
    paths = _paths(emitted, targets, False)
    return ctc_end(transpose(pick(paths, (-1,))), COLUMN, pick(targets.last, (WHOLE, None))), emitted, paths


def log_likelihood(log_probs: Tensor, targets: Targets) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """[N, 1], for float32 `log_probs` [T, N, C]; and what `log_likelihood_backward` takes as `kept`."""
    total, emitted, paths = _run(_forward, log_probs.shape[0], (), log_probs, *targets)
    return total, (emitted, paths)


@Kernel
def _ctc_backward(
    grad: Block, total: Block, to: Block, back: Block, emitted: Block, lengths: Block, time: Block
) -> Block:
    """The share of all paths that pass through a state. Both halves have counted what it emitted."""
    is_passed = (time < lengths) & ~(np.minimum(to, back) < IMPOSSIBLE / 2)
    return np.where(is_passed, grad * np.exp(to - total + (back - emitted)), 0)


def _backward(classes: int, grad: Tensor, total: Tensor, emitted: Tensor, paths: Tensor, *fields: Tensor) -> Tensors:
    targets, (times, _, batch) = Targets(*fields), emitted.shape
    halves = slice_dim(paths, 0, 1, None), slice_dim(_paths(emitted, targets, True), 0, 0, -1)
    shares = _ctc_backward(transpose(grad), transpose(total), *halves, emitted, targets.lengths, Index(0))
    return [transpose(add_at("ctc_backward", shares, targets.classes, 1, (times, classes, batch), FLOAT32), 1, 2)]


def log_likelihood_backward(
    grad: Tensor, total: Tensor, classes: int, targets: Targets, kept: tuple[Tensor, Tensor]
) -> Tensor:
    gradient: Tensor = _run(_backward, kept[0].shape[0], (classes,), grad, total, *kept, *targets)[0]
    return gradient
