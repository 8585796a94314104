"""Moving whole arrays onto a mesh and off it."""

import numpy as np

from ttml.device.mesh import Mesh, Sharding, shards
from ttml.device.numerics.dtypes import Array, DataType
from ttml.device.ops.transfer import from_numpy
from ttml.device.runtime import modes
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE, Layout


def distribute(whole: Array, mapper: Sharding | None, dtype: DataType | None = None, layout: Layout = TILE) -> Tensor:
    """A tensor whose shards `mapper` cuts from `whole`. With None every chip gets all of it."""
    whole = np.asarray(whole)
    if mapper is None or not mapper.axes:
        return from_numpy(whole, dtype, layout)
    if mapper.mesh != modes.mesh:
        raise RuntimeError(f"this mapper is for {mapper.mesh}, but {modes.mesh or 'no mesh'} is open")
    parts = [whole[tuple(map(slice, mapper.shard_shape(whole.shape)))]] if modes.dry else mapper.split(whole)
    return shards.assembled((from_numpy(part, dtype, layout) for part in parts), mapper)


def compose(tensor: Tensor, composer: Sharding | None) -> Array:
    """The array that `composer` joins from the shards. Along an axis that it replicates, the first chip is read."""
    if composer is None:
        return tensor.to_numpy()
    actual = shards.sharding_of(tensor)
    if actual and actual.mesh.shape != composer.mesh.shape:
        raise ValueError(f"a composer for {composer.mesh} cannot read a tensor that is sharded over {actual.mesh}")
    chips = composer.mesh.chips(composer.axes)
    return composer.join([shards.on_chip(tensor, composer.mesh, chip).to_numpy() for chip in chips])


def describe(tensor: Tensor) -> Sharding:
    return shards.sharding_of(tensor) or Sharding.differing(modes.mesh or Mesh((1, 1)))


def _sharding_for(shape: tuple[int, ...], like: Tensor) -> Sharding | None:
    return shards.sharding_of(like) if len(shape) == len(like.shape) else None


def whole_shape(tensor: Tensor) -> tuple[int, ...]:
    sharding = shards.sharding_of(tensor)
    return sharding.whole_shape(tensor.shape) if sharding else tuple(tensor.shape)


def to_whole(tensor: Tensor, like: Tensor | None = None) -> Array:
    """All of a tensor, on a mesh or not. For a gradient or an optimizer's state, give the weight as `like`."""
    return compose(tensor, _sharding_for(tensor.shape, like or tensor))


def from_whole(whole: Array, like: Tensor, dtype: DataType | None = None) -> Tensor:
    """The inverse of `to_whole`: a tensor that lies on the mesh as `like` does, and by default has its dtype."""
    return distribute(whole, _sharding_for(whole.shape, like), dtype or like.dtype, like.layout)
