"""The float32 values that the host keeps behind a bfloat16 sum, so that many small terms add up.

Only the next update reads them. They take no room on the card, and only `default` numerics keep them.
"""

import numpy as np

from ttml.device import settings
from ttml.device.card.program import ARITHMETIC
from ttml.device.kernels.special import random_bits
from ttml.device.kernels.tracing import Block
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.device.ops import elementwise
from ttml.device.ops.copies import copy_into
from ttml.device.runtime import on_card
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import ELEMENT, Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec


def applies_to(tensor: Tensor) -> bool:
    return tensor.spec.dtype is BFLOAT16 and not current_device.dry and settings.current().numerics == "default"


def behind(tensor: Tensor) -> Tensor | None:
    """The float32 values that `tensor` was rounded from, if they were kept."""
    buffer = tensor.buffer
    return buffer.unrounded if tensor.spec is buffer.spec else None


def keep(tensor: Tensor, wide: Tensor) -> Tensor:
    """Keep `wide` for as long as `tensor`, which is new and is its rounding, lives."""
    current_device.ledger.free(wide.buffer)
    tensor.buffer.unrounded = wide
    return tensor


def rounded(name: str, wide: Tensor) -> Tensor:
    """`wide` in bfloat16, as the program `name` would have rounded it, with `wide` kept behind it."""
    return keep(copy_into(allocate(make_spec(wide.shape, BFLOAT16, wide.layout)), wide, name), wide)


def _new_wide(like: Tensor) -> Tensor:
    return allocate(make_spec(like.shape, FLOAT32, like.layout))


def widened(tensor: Tensor) -> Tensor:
    """`tensor` in float32, with whatever was kept of its lower bits."""
    return behind(tensor) or current_device.on_host(lambda: copy_into(_new_wide(tensor), tensor))


@Kernel
def _add(a: Block, b: Block) -> tuple[Block, Block]:
    return a + b, a + b


def accumulate(total: Tensor, term: Tensor) -> Tensor:
    """`total + term`, which have one shape and dtype. A chain of these is rounded once."""
    if not applies_to(total):
        return elementwise.add.binary(total, term)
    return _accumulate(total, term)


@on_card.declared_by(lambda result, total, term: on_card.step("add", [total, term], result, work=ARITHMETIC))
def _accumulate(total: Tensor, term: Tensor) -> Tensor:
    out = allocate(make_spec(total.shape, BFLOAT16, total.layout)), _new_wide(total)
    return keep(*_add.several(behind(total) or total, behind(term) or term, out=out))


@Kernel
def _round_stochastically(x: Block, element: Block, seed: Block) -> Block:
    return np.where(x == x, rounding.stochastic(x, random_bits(element, seed) >> 16), x)


@on_card.declared_by(lambda result, tensor, seed: on_card.share(result, tensor))
def round_stochastically(tensor: Tensor, seed: int) -> Tensor:
    """`tensor` rounded afresh, up or down so that the mean is the values behind it."""
    return _round_stochastically(behind(tensor), ELEMENT, seed, dtype=BFLOAT16)
