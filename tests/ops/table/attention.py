"""Attention, its heads and RoPE."""

import numpy as np

import ttml
from tests.ops.table.row import Bad, Call, Row, floats, mask


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (each.repeat(q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    powers = np.exp(scores)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-30) @ v


def tt_attention(function):
    return lambda q, k, v, mask=None: function(q, k, v, mask, is_causal=mask is None, enable_gqa=True)


def torch_attention(torch):
    return tt_attention(torch.nn.functional.scaled_dot_product_attention)


def qkv(batch, heads, groups, queries, keys, width=8):
    shared = [floats(*batch, groups, keys, width, low=-1, high=1) for _ in range(2)]
    return floats(*batch, heads, queries, width, low=-1, high=1), *shared


# These work on arrays and on PyTorch's tensors alike.
def split_heads(x, heads):
    return x.reshape(x.shape[0], x.shape[2], heads, x.shape[3] // heads).swapaxes(1, 2)


def heads_creation(x, heads):
    width = x.shape[3] // 3
    return tuple(split_heads(x[..., n * width : (n + 1) * width], heads) for n in range(3))


def grouped_heads_creation(qs, kvs, heads, groups):
    half = kvs.shape[3] // 2
    return split_heads(qs, heads), split_heads(kvs[..., :half], groups), split_heads(kvs[..., half:], groups)


def heads_fusion(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], 1, x.shape[2], x.shape[1] * x.shape[3])


def heads_row(function, calls, bad):
    """`calls` makes a call from a batch size, a number of positions and a head size."""
    samples = [calls(2, 3, 5), calls(1, 33, 32), calls(2, 0, 4), calls(1, 1, 1)]
    name = f"ops.multi_head_utils.{function.__name__}"

    def peer(torch):
        def dense(*args):
            result = function(*args)
            return tuple(each.contiguous() for each in result) if isinstance(result, tuple) else result.contiguous()

        return dense

    return Row(name, function, samples, calls(1, 32, 16), calls(8, 256, 64), bad, peer)


def angles(positions, width, theta):
    return np.outer(positions, 1 / theta ** (np.arange(width // 2) / (width // 2)))


def rope(x, theta=10000.0, position=0):
    """Each pair is a complex number, which is multiplied by one of length 1."""
    rows, width = x.shape[-2:]
    turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * angles(position + np.arange(rows), width, theta))
    return np.stack([turned.real, turned.imag], -1).reshape(x.shape)


def torch_rope(torch):
    def turn(x, theta=10000.0, position=0):
        angle = torch.tensor(angles(position + np.arange(x.shape[-2]), x.shape[-1], theta))
        cos, sin, even, odd = angle.cos().to(x.dtype), angle.sin().to(x.dtype), x[..., ::2], x[..., 1::2]
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    return turn


def tt_rope(x, theta=10000.0, position=0):
    return ttml.ops.rope.rope(x, ttml.ops.rope.build_rope_params(x.shape[-2] + 7, x.shape[-1], theta), position)


def rope_tables(length, width, theta):
    params = ttml.ops.rope.build_rope_params(length, width, theta)
    return ttml.Tensor(params.cos_cache), ttml.Tensor(params.neg_sin_cache)


def expected_tables(length, width, theta):
    angle = angles(np.arange(length), width, theta).repeat(2, axis=1)[None, None]
    return np.cos(angle), np.sin(-angle)


ROPE_SAMPLES = [Call(floats(2, 3, 5, 8)), Call(floats(33, 34), 500.0, 7), Call(floats(1, 2)), Call(floats(2, 0, 4))]
ODD_WIDTH = Bad(Call(floats(3, 5)), ValueError, "head size is 5")

ROWS = [
    Row(
        "scaled_dot_product_attention",
        attention,
        [
            Call(*qkv((2,), 2, 2, 5, 7)),
            Call(*qkv((1,), 4, 2, 33, 33), is_causal=True, enable_gqa=True),
            Call(*qkv((), 1, 1, 257, 257, 2), is_causal=True),
            Call(*qkv((), 2, 1, 5, 70), is_causal=True, scale=0.7),
            Call(*qkv((2, 3), 2, 2, 5, 31), mask(3, 1, 5, 31)),
            Call(*qkv((2,), 2, 2, 130, 7), floats(2, 130, 7)),
            Call(floats(3, 4), floats(1, 4), floats(1, 6)),
            Call(floats(2, 1, 3, 4), floats(3, 5, 4), floats(3, 5, 6)),
            Call(*qkv((2,), 2, 2, 0, 5)),
            Call(*qkv((0,), 2, 2, 5, 5)),
        ],
        Call(*qkv((1,), 2, 2, 32, 32, 32), is_causal=True),
        Call(*qkv((4,), 6, 6, 256, 256, 64), is_causal=True),
        [
            Bad(Call(*qkv((1,), 4, 2, 3, 3)), ValueError, "enable_gqa=True"),
            Bad(Call(*qkv((1,), 4, 3, 3, 3), enable_gqa=True), ValueError, "4 query heads .* 3 key groups"),
            Bad(Call(*qkv((1,), 2, 2, 3, 3), mask(3, 4)), ValueError, "attn_mask"),
            Bad(Call(*qkv((1,), 2, 2, 3, 3), dropout_p=2), ValueError, "between 0 and 1"),
            Bad(Call(floats(4), floats(4), floats(4)), ValueError, "positions, features"),
        ],
    ),
    Row(
        "ops.attention.scaled_dot_product_attention",
        tt_attention(attention),
        [
            Call(*qkv((2,), 2, 2, 33, 33)),
            Call(*qkv((2,), 4, 2, 31, 31), mask(1, 1, 31, 31)),
            Call(*qkv((1,), 2, 1, 130, 130)),
        ],
        Call(*qkv((1,), 2, 2, 32, 32, 32)),
        Call(*qkv((4,), 6, 3, 256, 256, 64)),
        [
            Bad(Call(*qkv((), 2, 2, 3, 3)), ValueError, r"\[B,H,S,D\]"),
            Bad(Call(*qkv((1,), 2, 2, 3, 3), mask(2, 1, 3, 3)), ValueError, "mask of shape"),
        ],
        peer=torch_attention,
    ),
    Row(
        "ops.attention.scaled_dot_product_attention_composite",
        tt_attention(attention),
        [Call(*qkv((2,), 2, 2, 31, 31), mask(2, 1, 31, 31))],
        Call(*qkv((1,), 2, 2, 32, 32, 32), mask(1, 1, 32, 32)),
        Call(*qkv((4,), 6, 6, 256, 256, 64), mask(4, 1, 256, 256)),
        [Bad(Call(*qkv((1,), 2, 2, 3, 3), mask(2, 1, 3, 3)), ValueError, "mask of shape")],
        peer=torch_attention,
    ),
    heads_row(
        split_heads,
        lambda b, s, d: Call(floats(b, 1, s, 3 * d), 3),
        [Bad(Call(floats(1, 1, 2, 7), 2), ValueError, "multiple of 2")],
    ),
    heads_row(
        heads_creation,
        lambda b, s, d: Call(floats(b, 1, s, 6 * d), 2),
        [Bad(Call(floats(1, 2, 12), 2), ValueError, r"\[B, 1, S, E\]")],
    ),
    heads_row(
        grouped_heads_creation,
        lambda b, s, d: Call(floats(b, 1, s, 4 * d), floats(b, 1, s, 4 * d), 4, 2),
        [Bad(Call(floats(1, 1, 2, 8), floats(1, 1, 2, 12), 4, 2), ValueError, "head size")],
    ),
    heads_row(
        heads_fusion,
        lambda b, s, d: Call(floats(b, 3, s, d)),
        [Bad(Call(floats(2, 3, 4)), ValueError, r"\[B, H, S, D\]")],
    ),
    Row("rope", rope, ROPE_SAMPLES, Call(floats(32, 64)), Call(floats(8, 6, 256, 64)), [ODD_WIDTH], torch_rope),
    Row(
        "ops.rope.rope",
        rope,
        ROPE_SAMPLES,
        Call(floats(1, 1, 32, 64)),
        Call(floats(8, 6, 256, 64)),
        [ODD_WIDTH, Bad(Call(floats(3, 4), position=8), ValueError, "3 positions from 8 .* tables of 10")],
        peer=torch_rope,
        adapter=tt_rope,
    ),
    Row(
        "ops.rope.build_rope_params",
        expected_tables,
        [Call(33, 8, 10000.0), Call(1, 2, 500.0)],
        Call(32, 64, 10000.0),
        Call(2048, 64, 10000.0),
        [Bad(Call(4, 4, 0.0), ValueError, "theta is 0")],
        peer=lambda torch: lambda *args: tuple(map(torch.tensor, expected_tables(*args))),
        adapter=rope_tables,
        float32=True,
    ),
]
