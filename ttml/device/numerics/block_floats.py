"""bfloat8_b and bfloat4_b: 16 neighbours in a row share one exponent, and each keeps a sign and a magnitude.

The host holds their values as ordinary floats that lie on their group's grid.
"""

from typing import NamedTuple

import numpy as np

from ttml.device.numerics.dtypes import BFLOAT4_B, BFLOAT8_B, TILE_BYTES, TILE_VALUES, Array, DataType, as_float32

MAGNITUDE_BITS = {BFLOAT8_B: 7, BFLOAT4_B: 3}
GROUP = 16  # one row of a face
GROUPS_PER_TILE = TILE_VALUES // GROUP


class Groups(NamedTuple):
    """One row for each group. A value is `magnitude * 2 ** (exponent - 127 - (bits - 1))`."""

    exponents: Array
    signs: Array
    magnitudes: Array


def _aligned(values: Array, keep_denormals: bool = False) -> Groups:
    """Magnitudes of 24 bits on the scale of each group's largest value. Bits shifted out are lost."""
    bits = values.reshape(-1, GROUP).view(np.uint32)
    own, fractions = (bits >> 23) & 0xFF, bits & 0x7FFFFF
    significands = np.where(own, fractions | 0x800000, (fractions << 1) * keep_denormals)
    shared = own.max(axis=-1, keepdims=True)
    return Groups(shared, bits >> 31, significands >> np.minimum(shared - own, 31))


def _narrowed(groups: Groups, magnitudes: Array, bits: int) -> Groups:
    """A carry never raises the exponent, and zero has no sign."""
    return Groups(groups.exponents, groups.signs * (magnitudes != 0), np.minimum(magnitudes, (1 << bits) - 1))


def _nearest_even(groups: Groups, bits: int) -> Groups:
    dropped = 24 - bits
    odd = (groups.magnitudes >> dropped) & 1
    return _narrowed(groups, (groups.magnitudes + odd + ((1 << dropped - 1) - 1)) >> dropped, bits)


def _values(groups: Groups, bits: int) -> Array:
    exponents, signs, magnitudes = groups
    with np.errstate(all="ignore"):
        sizes = np.ldexp(magnitudes.astype(np.float32), exponents.astype(np.int32) - (126 + bits)).view(np.uint32)
    # Past the largest float, the bits below the leading one are a NaN's payload.
    sizes = np.where(sizes == 0x7F800000, sizes | (magnitudes << 24 - bits), sizes)
    values: Array = (sizes | (signs << 31)).view(np.float32)
    return values


def _in_whole_groups(values: Array) -> Array:
    *rows, width = np.atleast_2d(values).shape
    padded = np.zeros((*rows, width + -width % GROUP), np.float32)
    padded[..., :width] = as_float32(values)
    return padded


def rounded(values: Array, dtype: DataType, on_host: bool) -> Array:
    """`values` on the grids of their groups. The host rounds ties to even, and the packer away from zero."""
    padded, bits = _in_whole_groups(values), MAGNITUDE_BITS[dtype]
    groups = _aligned(padded)
    if on_host:
        groups = _nearest_even(groups, bits)
    else:  # the packer makes bfloat4_b by cutting a bfloat8_b short
        groups = _narrowed(groups, np.minimum((groups.magnitudes + (1 << 16)) >> 17, 127) >> 7 - bits, bits)
    return _values(groups, bits).reshape(padded.shape)[..., : np.atleast_1d(values).shape[-1]].reshape(values.shape)


def encode(tilized: Array, dtype: DataType) -> bytes:
    """Each tile as 64 exponents and then 1024 codes. Of two 4-bit codes, the earlier is the low half of the byte."""
    bits = MAGNITUDE_BITS[dtype]
    exponents, signs, magnitudes = _nearest_even(_aligned(tilized, keep_denormals=True), bits)
    codes = (signs << bits) | magnitudes
    if dtype is BFLOAT4_B:
        codes = codes[:, ::2] | (codes[:, 1::2] << 4)
    parts = [part.reshape(-1, GROUPS_PER_TILE * part.shape[1]) for part in (exponents, codes)]
    return np.hstack(parts).astype(np.uint8).tobytes()


def decode(data: bytes, dtype: DataType) -> Array:
    """The inverse of `encode`."""
    bits = MAGNITUDE_BITS[dtype]
    tiles = np.frombuffer(data, np.uint8).reshape(-1, TILE_BYTES[dtype]).astype(np.uint32)
    exponents, codes = tiles[:, :GROUPS_PER_TILE], tiles[:, GROUPS_PER_TILE:]
    if dtype is BFLOAT4_B:
        codes = np.stack([codes & 0xF, codes >> 4], axis=-1)
    codes = codes.reshape(-1, GROUP)
    values = _values(Groups(exponents.reshape(-1, 1), codes >> bits, codes & ((1 << bits) - 1)), bits)
    return np.where(codes == 1 << bits, np.float32(-np.inf), values).ravel()  # as the device reads a signed zero
