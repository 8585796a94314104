"""Any convolution, as a matmul of the filters and the patches of a few images at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops.conv import costs
from ttml.device.ops.conv.method import count_parts, runs_coarse_parts, sum_over_batch
from ttml.device.ops.copies import copy, copy_into, dense, typecast
from ttml.device.ops.linalg import as_weight, is_plain_product, matmul
from ttml.device.ops.views import permute, slice_dim, transpose, view_reshape
from ttml.device.ops.windows import CHANNELS_FIRST, CHANNELS_LAST, Slides, framed, largest_part, overlap_add, windows
from ttml.device.runtime.capture import map_over_batch
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate
from ttml.device.runtime.replayed import replayed
from ttml.device.settings import thread_count
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div, round_up
from ttml.device.tensor.spec import make_spec

PATCH_ELEMENTS = 2**21  # copied out at once: enough for a full-speed matmul, few enough to stay in cache
CACHED_ELEMENTS = 2**16  # of the patches that one thread keeps to itself
FEWEST_PIXELS = 256  # but fewer than these would not repay packing the filters
COARSE_PIXELS = 8192  # for each thread: on this many, a weight's gradient repays a part for each on `numpy` too
ROW_COST = 24  # of starting a row, in the values that could be copied meanwhile
SHORTEST_ROW = 16  # a patch whose rows are shorter is copied plane by plane instead


def _by_group(images: Tensor, groups: int) -> Tensor:
    """Dense images [N, H, W, C] as the matrices [G, N * H * W, C / G]."""
    batch, height, width, channels = images.shape
    return transpose(view_reshape(images, (batch * height * width, groups, channels // groups)), 0, 1)


def _filters(weight: Tensor, groups: int) -> Tensor:
    """[G, O / G, KH * KW * C / G], in the order of a patch."""
    return view_reshape(dense(weight), (groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))


def _bias_by_group(bias: Tensor | None, groups: int) -> Tensor | None:
    return bias and view_reshape(bias, (groups, 1, bias.shape[0] // groups))


@Kernel
def _fold(total: Block, sent: Block) -> Block:
    return sent if total is None else total + sent


@Kernel
def unpad(x: Block, bias: Block) -> Block:
    return x if bias is None else x + bias


class Pointwise(NamedTuple):
    """1x1, with no stride or padding: the images are their own patches."""

    groups: int

    def _multiply(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None, onward: bool) -> None:
        groups, filters = self.groups, as_weight(_filters(weight, self.groups))
        added, result = _bias_by_group(bias, groups), _by_group(out, groups)
        matmul(_by_group(images, groups), filters, transpose_b=onward, bias=added, out=result)

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self._multiply(images, out, weight, bias, onward=True)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self._multiply(grad, out, weight, bias, onward=False)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        groups = self.groups
        matmul(_by_group(grad, groups), _by_group(images, groups), transpose_a=True, out=_filters(out, groups))


class Patches(NamedTuple):
    slides: Slides
    groups: int
    channels: int  # of the input, in each group
    planar: bool  # patches are copied out a plane at a time
    folds_planar: bool  # and added back so
    step: int  # images at a time
    part: int  # images in each part of `map_over_batch`

    @classmethod
    def plan(cls, slides: Slides, batch: int, groups: int, channels: int) -> "Patches":
        down, across = slides
        row = channels * (across.taps if across.dilation == 1 else 1)
        each_image = down.places * across.places * down.taps * across.taps * channels * groups
        rounds = max(ceil_div(batch * each_image, PATCH_ELEMENTS), 1)
        step = max(ceil_div(batch, rounds), 1)
        fitting = max(CACHED_ELEMENTS // max(each_image, 1), ceil_div(FEWEST_PIXELS, down.places * across.places))
        planar = row * across.stride < SHORTEST_ROW and row < across.places
        folds_planar = channels * across.stride**2 < min(SHORTEST_ROW, across.places)
        return cls(slides, groups, channels, planar, folds_planar, step, largest_part(batch, min(fitting, step)))

    def cost(self, batch: int, filters: int, dtype: DataType) -> int:
        """Of the result and both gradients. `filters` are those of one group."""
        (down, across), unit = self.slides, costs.current()
        pixels, patch = batch * down.places * across.places, down.taps * across.taps * self.channels
        sizes = (pixels, patch, filters), (pixels, filters, patch), (round_up(filters, 8), pixels, patch)
        products = sum(costs.product(*each) for each in sizes) // (1 if dtype is FLOAT32 else unit.bfloat16_speed)
        copied = self._copied(across.taps, self.planar) + self._copied(across.stride, self.folds_planar)
        return self.groups * (products + 2 * unit.copy * pixels * copied + 3 * unit.weight * patch * filters)

    def _copied(self, run: int, planar: bool) -> int:
        """How many values it is worth to move a patch, when `run` of its pixels are neighbours."""
        down, across = self.slides
        if planar:
            return down.taps * across.taps * self.channels * across.stride**2
        return down.taps * ceil_div(across.taps, run) * (run * self.channels + ROW_COST)

    def _batches(self, *tensors: Tensor) -> Iterator[list[Tensor]]:
        for start in range(0, max(tensors[0].shape[0], 1), self.step):
            yield [slice_dim(tensor, 0, start, start + self.step) for tensor in tensors]

    def _apart(self, images: Tensor) -> Tensor:
        """The view [G, N, H, W, C / G]. Once each group is an image of its own, its patches have longer rows."""
        return permute(view_reshape(images, (*images.shape[:3], self.groups, self.channels)), (3, 0, 1, 2, 4))

    def _new_patches(self, batch: int, dtype: DataType, planar: bool) -> tuple[Tensor, Tensor]:
        """Room for patches, seen as [G, N * OH * OW, KH * KW * C / G] and as [KH, KW, G * N, OH, OW, C / G]."""
        down, across = self.slides
        shape = (self.groups, batch * down.places * across.places, down.taps * across.taps * self.channels)
        matrices = allocate(make_spec(shape, dtype, order=(2, 0, 1) if planar else None))
        split = self.groups * batch, down.places, across.places, down.taps, across.taps, self.channels
        return matrices, permute(view_reshape(matrices, split), (3, 4, 0, 1, 2, 5))

    def _patches(self, images: Tensor) -> Tensor:
        matrices, by_tap = self._new_patches(images.shape[0], images.dtype, self.planar)
        frame = framed(self._apart(images) if self.groups > 1 else images, self.slides, 0, self.planar)
        copy_into(by_tap, windows(frame, self.slides), "unfold")
        return matrices

    def _convolve(self, x: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
        for images, result in self._batches(x, out):
            matmul(self._patches(images), filters, transpose_b=True, bias=bias, out=_by_group(result, self.groups))

    def forward(self, images: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        shared = as_weight(_filters(weight, self.groups)), _bias_by_group(bias, self.groups)
        map_over_batch(Patches._convolve, (self,), (self.part,), (images, out), shared)

    def _send_back(self, grad: Tensor, out: Tensor, filters: Tensor, bias: Tensor | None) -> None:
        for upstream, images in self._batches(grad, out):
            matrices, by_tap = self._new_patches(images.shape[0], FLOAT32, self.folds_planar)
            matmul(_by_group(upstream, self.groups), filters, out=matrices)
            total, apart = add_windows(by_tap, self.slides, self.folds_planar), self._apart(images)
            unpad(view_reshape(total, apart.shape), bias, out=apart)

    def input_backward(self, grad: Tensor, out: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        shared = as_weight(_filters(weight, self.groups)), bias and view_reshape(bias, (self.groups, 1, 1, 1, -1))
        map_over_batch(Patches._send_back, (self,), (self.part,), (grad, out), shared)

    def _correlate(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        total = _filters(out, self.groups)
        for number, (seen, upstream) in enumerate(self._batches(images, grad)):
            left, right = _by_group(upstream, self.groups), self._patches(seen)
            matmul(left, right, transpose_a=True, bias=total if number else None, out=total)

    def weight_backward(self, grad: Tensor, images: Tensor, out: Tensor) -> None:
        batch, pixels, threads = images.shape[0], math.prod(grad.shape[:3]), thread_count()
        if parts := count_parts(batch, pixels // FEWEST_PIXELS):
            sum_over_batch(Patches._correlate, self._replace(step=self.part), parts, grad, images, out)
        elif runs_coarse_parts(batch) and pixels >= threads * COARSE_PIXELS and is_plain_product():
            shared = self._replace(step=ceil_div(self.step, threads))
            sum_over_batch(Patches._correlate, shared, threads, grad, images, out)
        else:
            self._correlate(grad, images, out)


def add_windows(by_tap: Tensor, slides: Slides, planar: bool = False) -> Tensor:
    """The transpose of `windows(framed(...))`: images [N, H, W, C], from [KH, KW, N, OH, OW, C]."""
    shape = by_tap.shape[2], slides[0].size, slides[1].size, by_tap.shape[5]
    return overlap_add(_fold, by_tap, (), shape, slides, planar)


@replayed
def im2col(x: Tensor, slides: Slides) -> Tensor:
    """[N, C, H, W] to [N, C * KH * KW, OH * OW]."""
    seen = permute(windows(framed(permute(x, CHANNELS_LAST), slides, 0, planar=True), slides), (2, 5, 0, 1, 3, 4))
    shape = x.shape[0], math.prod(seen.shape[1:4]), math.prod(seen.shape[4:])
    return view_reshape(copy(seen, name="unfold"), shape)


@replayed
def col2im(patches: Tensor, slides: Slides) -> Tensor:
    """The transpose of `im2col`."""
    (down, across), (batch, rows, _) = slides, patches.shape
    channels = rows // (down.taps * across.taps)
    split = view_reshape(patches, (batch, channels, down.taps, across.taps, down.places, across.places))
    images = add_windows(permute(split, (2, 3, 0, 4, 5, 1)), slides, planar=True)
    return typecast(permute(images, CHANNELS_FIRST), patches.dtype)
