"""Chooses the host's method for a convolution, by what its sizes would cost."""

import math
from collections.abc import Iterator

from ttml.device.numerics.dtypes import DataType
from ttml.device.ops.conv import costs
from ttml.device.ops.conv.depthwise import Depthwise
from ttml.device.ops.conv.method import Method
from ttml.device.ops.conv.patches import Patches, Pointwise
from ttml.device.ops.conv.rewrites import JoinedGroups, SpaceToDepth, Turned
from ttml.device.ops.conv.winograd import Winograd
from ttml.device.ops.linalg import is_plain_product
from ttml.device.ops.windows import Slides

FEWEST_CHANNELS = 8  # of a depthwise kernel: they are its rows, and fewer would leave most of a vector empty
MOST_JOINED = 32  # channels of the groups that are taken as one


def choose(slides: Slides, batch: int, groups: int, channels: int, filters: int, dtype: DataType) -> Method:
    """`channels` and `filters` are those of one group."""
    any_formula = batch * channels * filters > 0 and is_plain_product()
    if any_formula and channels == filters == 1 and groups >= FEWEST_CHANNELS:
        return Depthwise.plan(slides, batch, groups)
    if all(each.taps == each.stride == 1 and each.places == each.size and not each.padding for each in slides):
        return Pointwise(groups)
    if not any_formula:
        return Patches.plan(slides, batch, groups, channels)
    return min(candidates(slides, batch, groups, channels, filters, dtype), key=lambda each: each[0])[1]


def candidates(
    slides: Slides, batch: int, groups: int, channels: int, filters: int, dtype: DataType
) -> Iterator[tuple[int, Method]]:
    """The methods that apply, each with the cost of the result and both gradients."""
    yield from _methods(slides, batch, groups, channels, filters, dtype)
    for joined in range(2, MOST_JOINED // channels + 1):
        if not groups % joined:
            for cost, inner in _methods(slides, batch, groups // joined, channels * joined, filters * joined, dtype):
                yield cost + costs.current().launch, JoinedGroups(joined, groups // joined, inner)


def _methods(
    slides: Slides, batch: int, groups: int, channels: int, filters: int, dtype: DataType
) -> Iterator[tuple[int, Method]]:
    unit, weight = costs.current(), groups * filters * channels * math.prod(each.taps for each in slides)
    patches = Patches.plan(slides, batch, groups, channels)
    yield patches.cost(batch, filters, dtype), patches
    if filters < channels and all(each.stride == 1 and each.padding <= each.reach for each in slides):
        turned = Patches.plan((slides[0].turned, slides[1].turned), batch, groups, filters)
        yield turned.cost(batch, channels, dtype) + 3 * unit.transpose * weight, Turned(turned, groups)
    if winograd := Winograd.plan(slides, batch, groups, channels, filters):
        yield winograd.cost, winograd
    if groups == 1 and (rewritten := SpaceToDepth.slides(slides)):
        cells, inner = rewritten
        deep = channels * math.prod(each.taps for each in cells)
        if winograd := Winograd.plan(inner, batch, 1, deep, filters):
            moved = batch * math.prod(each.places for each in cells) * deep + weight
            yield winograd.cost + 3 * unit.transpose * moved, SpaceToDepth(cells, winograd)
