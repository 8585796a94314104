"""Rotary position embedding (RoPE): its tables, and the turn."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ttml.device.card.program import Compute, tile_count, whole_tiles
from ttml.device.kernels.forms import Form
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.numerics.hardware import elementwise
from ttml.device.ops.copies import typecast
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.linalg import matmul
from ttml.device.ops.transfer import from_numpy
from ttml.device.ops.views import slice_dim, view_reshape
from ttml.device.runtime import on_card
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import memory_order


class Tables(NamedTuple):
    """Rotary embedding's. As on the card, a matmul swaps each pair of neighbours, so rows stay contiguous."""

    cos: Tensor  # [1, 1, positions, D], or a table for each example; each value twice
    sin: Tensor
    quarter_turn: Tensor  # [1, 1, D, D]: takes each pair (a, b) to (-b, a)


def frequencies(width: int, theta: float) -> Array:
    """The angle that each pair turns through from one position to the next."""
    if width < 2 or width % 2:
        raise ValueError(f"rope: the head size is {width}; it must be even, as values turn in pairs")
    if not theta > 0:
        raise ValueError(f"rope: theta is {theta}; it must be positive")
    return np.power(float(theta), -np.arange(0, width, 2) / width)


def stretched(rates: Array, context: int, factor: float, low: float, high: float) -> Array:
    """Llama 3's rule: pairs that turn under `low` times in `context` slow by `factor`; those over `high` do not."""
    if not (factor > 0 and high > low):
        raise ValueError(f"rope: needs scaling_factor {factor} > 0 and high_freq_factor {high} > low_freq_factor {low}")
    kept = np.clip((context * rates / (2 * np.pi) - low) / (high - low), 0, 1)
    return np.asarray(rates * (kept + (1 - kept) / factor))


def tables(rates: Array, positions: range) -> Tables:
    angles = np.outer(np.arange(positions.start, positions.stop), rates)
    cos, sin = (function(angles).repeat(2, axis=1) for function in (np.cos, np.sin))
    quarter_turn = np.kron(np.eye(len(rates)), [[0, 1], [-1, 0]])
    return Tables(*(from_numpy(each[None, None], FLOAT32) for each in (cos, sin, quarter_turn)))


@partial(Kernel, hardware=Form(elementwise.rope, any_dtype=True))
def _rope(x: Block, turned: Block, cos: Block, sin: Block, direction: Block) -> Block:
    return x * cos + turned * (sin * direction)


@planner
def _plan_rope(x: Spec, table: Spec, start: int) -> Spec:
    length, width = table.shape[-2:]
    require_floats("rope", input=x)
    if len(x.shape) < 2 or x.shape[-1] != width:
        raise ValueError(f"rope: shape {x.shape} must end in [positions, {width}], the head size of its tables")
    if not 0 <= start <= length - x.shape[-2]:
        raise ValueError(f"rope: {x.shape[-2]} positions from {start} do not fit tables of {length}; build longer ones")
    return make_spec(x.shape, x.dtype, order=memory_order(x.strides))


def _rope_on_card(out: Tensor, x: Tensor, table: Tables, start: int, direction: float = 1.0) -> None:
    """tt-train folds the batch into the heads, which ttnn never splits. Each head reads both tables again."""
    rows, width = (ceil_div(size, TILE_SIDE) for size in x.shape[-2:])
    work, read = Compute(passes=8, round_trips=1 / width), 3 * tile_count(x.shape)
    limits = whole_tiles("head size", x.shape[-1])
    on_card.step("rope", [x], out, work=work, units=rows, tiles_read=read, float32_dst=True, limits=limits)


@on_card.declared_by(_rope_on_card)
def rope(x: Tensor, table: Tables, start: int, direction: float = 1.0) -> Tensor:
    """Turn `x` [..., S, D], whose first row is at position `start`. A `direction` of -1 turns it back."""
    out = allocate(_plan_rope(x.spec, table.cos.spec, start))
    rows, width = x.shape[-2:]
    shape = (rows, width) if table.cos.shape[0] == 1 else (table.cos.shape[0], 1, rows, width)
    cos, sin = (view_reshape(slice_dim(each, 2, start, start + rows), shape) for each in table[:2])
    turned = matmul(x, typecast(view_reshape(table.quarter_turn, (width, width)), x.dtype))
    return _rope(x, turned, cos, sin, direction, out=out)
