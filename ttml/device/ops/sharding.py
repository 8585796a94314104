"""Moving whole arrays onto a mesh and off it."""

from ttml.device.mesh import Sharding, shards
from ttml.device.numerics.dtypes import Array, DataType
from ttml.device.ops.transfer import from_numpy
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE, Layout


def distribute(whole: Array, mapper: Sharding | None, dtype: DataType | None = None, layout: Layout = TILE) -> Tensor:
    """A tensor whose shards `mapper` cuts from `whole`. With None every chip gets all of it."""
    return from_numpy(whole, dtype, layout) if mapper is None else mapper.distribute(whole, dtype, layout)


def compose(tensor: Tensor, composer: Sharding | None) -> Array:
    """The array that `composer` joins from the shards. With None they must be alike."""
    return tensor.to_numpy() if composer is None else composer.compose(tensor)


def describe(tensor: Tensor) -> Sharding:
    return Sharding.from_tensor(tensor)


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
