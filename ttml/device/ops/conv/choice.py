"""Chooses the host's method for a convolution, by its sizes."""

import math

from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops.conv.depthwise import Depthwise
from ttml.device.ops.conv.method import Method
from ttml.device.ops.conv.patches import Patches, Pointwise
from ttml.device.ops.conv.rewrites import SpaceToDepth, Turned
from ttml.device.ops.conv.winograd import Winograd
from ttml.device.ops.linalg import is_plain_product
from ttml.device.ops.windows import Slides

FEWEST_CHANNELS = 8  # of a depthwise kernel: they are its rows, and fewer would leave most of a vector empty
FEW_FILTERS = 8  # up to this many, most of the matmul's lanes would be empty
COPY_COST = 30  # of one value, in the multiply-adds of a matmul


def choose(slides: Slides, batch: int, groups: int, channels: int, filters: int, dtype: DataType) -> Method:
    """`channels` and `filters` are those of one group."""
    patches = Patches.plan(slides, batch, groups, channels)
    any_formula = batch * channels * filters > 0 and is_plain_product()
    if any_formula and channels == filters == 1 and groups >= FEWEST_CHANNELS:
        return Depthwise.plan(slides, batch, groups)
    if all(each.taps == each.stride == 1 and each.places == each.size and not each.padding for each in slides):
        return Pointwise(groups)
    if not any_formula:
        return patches
    if groups == 1 and (method := _winograd(slides, batch, channels, filters, dtype)):
        return method
    has_few_filters = filters <= min(FEW_FILTERS, channels // 4)
    can_turn = all(each.stride == 1 and each.padding <= each.reach for each in slides)
    # Adding patches back into the images is slow when groups cut their rows short.
    if can_turn and (has_few_filters or (groups > 1 and filters <= channels)):
        turned = Patches.plan((slides[0].turned, slides[1].turned), batch, groups, filters)
        return Turned(None if has_few_filters else patches, turned, groups)
    return patches


def _winograd(slides: Slides, batch: int, channels: int, filters: int, dtype: DataType) -> Method | None:
    """None unless it costs less than patches, over the result and both gradients."""
    weight = math.prod(each.taps for each in slides) * channels * filters
    # bfloat16 may multiply twice as fast, but Winograd's transformed values need float32's precision.
    budget = 3 * batch * math.prod(each.places for each in slides) * weight // (1 if dtype is FLOAT32 else 2)
    if not (rewritten := SpaceToDepth.slides(slides)):
        return Winograd.plan(slides, batch, channels, filters, budget)
    cells, inner = rewritten
    channels *= math.prod(each.taps for each in cells)
    copies = 3 * COPY_COST * (2 * batch * math.prod(each.places for each in cells) * channels + weight)
    method = Winograd.plan(inner, batch, channels, filters, budget - copies)
    return method and SpaceToDepth(cells, method)
