"""The models as pure functions of a flat dictionary of parameters."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.functional import Parameters, Shapes, Spelling
from benchmarks.workloads import LAYER_NORM_EPSILON, LORA_ALPHA, RMS_EPSILON, ROPE_THETA, Transformer, Workload


def _layer_shapes(biased: bool, sizes: Shapes) -> Shapes:
    weights = {f"{name}.weight": shape for name, shape in sizes.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in sizes.items() if biased}


def _gpt_shapes(size: Transformer) -> tuple[Shapes, Shapes]:
    width = size.width
    attention = {"attention.qkv_linear": (3 * width, width), "attention.out_linear": (width, width)}
    block = _layer_shapes(
        size.linear_biases, attention | {"mlp.fc1": (4 * width, width), "mlp.fc2": (width, 4 * width)}
    )
    for name, (outputs, inputs) in attention.items() if size.lora_rank else ():
        block |= {f"{name}.lora_A": (size.lora_rank, inputs), f"{name}.lora_B": (outputs, size.lora_rank)}
    parts = ("gamma", "beta") if size.norm_shifts else ("gamma",)
    block |= {f"{norm}.{part}": (width,) for norm in ("ln1", "ln2") for part in parts}
    return block, {"pos_emb.weight": (size.context, width)} | {f"ln_f_{part}": (width,) for part in parts}


def _llama_shapes(size: Transformer) -> tuple[Shapes, Shapes]:
    width, wide = size.width, size.swiglu_width
    sizes = {"attention.q_linear": (width, width), "attention.out_linear": (width, width)}
    sizes |= {"attention.kv_linear": (2 * size.groups * size.head_size, width)}
    sizes |= {"mlp.w1": (wide, width), "mlp.w3": (wide, width), "mlp.w2": (width, wide)}
    norms = {"attention_norm.gamma": (width,), "mlp_norm.gamma": (width,)}
    return _layer_shapes(False, sizes) | norms, {"ln_fc.gamma": (width,)}


def parameter_shapes(workload: Workload) -> Shapes:
    if size := workload.size:
        block, rest = _llama_shapes(size) if workload.model == "llama" else _gpt_shapes(size)
        blocks = {f"blocks.{n}.{name}": shape for n in range(size.blocks) for name, shape in block.items()}
        return blocks | rest | {"fc.weight": (size.vocabulary, size.width)}
    if workload.model == "mlp":
        return _layer_shapes(True, {"layer_0": (256, 784), "layer_1": (128, 256), "layer_2": (10, 128)})
    return _layer_shapes(True, {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "fc1": (128, 1568), "fc2": (10, 128)})


def linear(p: Parameters, name: str, x: Array) -> Array:
    y = x @ p[f"{name}.weight"].T
    if f"{name}.lora_A" in p:
        down, up = p[f"{name}.lora_A"], p[f"{name}.lora_B"]
        y += x @ down.T @ up.T * (LORA_ALPHA / len(down))
    return y + p[f"{name}.bias"] if f"{name}.bias" in p else y


def layer_norm(p: Parameters, prefix: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=LAYER_NORM_EPSILON) * p[f"{prefix}gamma"] + p.get(f"{prefix}beta", 0)


def _rms_norm(x: Array, gamma: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + RMS_EPSILON) * gamma


def rms_norm(p: Parameters, name: str, x: Array) -> Array:
    return _rms_norm(x, p[f"{name}.gamma"])


def heads(x: Array, size: Transformer) -> Array:
    return x.reshape(*x.shape[:2], -1, size.head_size)


def attend(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(*q.shape[:2], -1)


def gpt(p: Parameters, ids: Array, size: Transformer, key: Array) -> Array:
    keys = iter(jax.random.split(key, 2 * size.blocks + 1))

    def dropout(x: Array) -> Array:
        kept = 1 - size.dropout
        return jnp.where(jax.random.bernoulli(next(keys), kept, x.shape), x / kept, 0) if size.dropout else x

    x = dropout(p["fc.weight"][ids] + p["pos_emb.weight"])
    for block in (f"blocks.{n}" for n in range(size.blocks)):
        qkv = linear(p, f"{block}.attention.qkv_linear", layer_norm(p, f"{block}.ln1.", x))
        x += dropout(linear(p, f"{block}.attention.out_linear", attend(*jnp.split(heads(qkv, size), 3, axis=2))))
        wide = linear(p, f"{block}.mlp.fc1", layer_norm(p, f"{block}.ln2.", x))
        x += dropout(linear(p, f"{block}.mlp.fc2", jax.nn.gelu(wide, approximate=size.tanh_gelu)))
    return linear(p, "fc", layer_norm(p, "ln_f_", x))


def llama(p: Parameters, ids: Array, size: Transformer, key: Array) -> Array:
    frequencies = ROPE_THETA ** -(jnp.arange(0, size.head_size, 2) / size.head_size)
    angles = jnp.arange(size.context)[:, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)

    def rotate(x: Array) -> Array:
        even, odd = jnp.unstack(x.reshape(*x.shape[:-1], -1, 2), axis=-1)
        return jnp.stack((even * cos - odd * sin, odd * cos + even * sin), axis=-1).reshape(x.shape).astype(x.dtype)

    x = p["fc.weight"][ids]
    for block in (f"blocks.{n}" for n in range(size.blocks)):
        h = rms_norm(p, f"{block}.attention_norm", x)
        q = heads(linear(p, f"{block}.attention.q_linear", h), size)
        k, v = jnp.split(heads(linear(p, f"{block}.attention.kv_linear", h), size), 2, axis=2)
        x += linear(p, f"{block}.attention.out_linear", attend(rotate(q), rotate(k), v))
        h = rms_norm(p, f"{block}.mlp_norm", x)
        gated = jax.nn.silu(linear(p, f"{block}.mlp.w1", h)) * linear(p, f"{block}.mlp.w3", h)
        x += linear(p, f"{block}.mlp.w2", gated)
    return linear(p, "fc", rms_norm(p, "ln_fc", x))


def mlp(p: Parameters, x: Array) -> Array:
    return linear(p, "layer_2", jax.nn.relu(linear(p, "layer_1", jax.nn.relu(linear(p, "layer_0", x)))))


def _channels_last(images: Array) -> Array:
    """As XLA's convolutions want them on a CPU."""
    return images.transpose(0, 2, 3, 1)


def _conv(x: Array, weight: Array, stride: int = 1) -> Array:
    padding, layouts = [(taps // 2, taps // 2) for taps in weight.shape[2:]], ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, weight.transpose(2, 3, 1, 0), (stride, stride), padding, None, None, layouts)


def cnn(p: Parameters, x: Array) -> Array:
    x = _channels_last(x)
    for name in ("conv1", "conv2"):
        x = _conv(x, p[f"{name}.weight"])
        x = jax.lax.reduce_window(x + p[f"{name}.bias"], -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.nn.relu(x)
    return linear(p, "fc2", jax.nn.relu(linear(p, "fc1", x.transpose(0, 3, 1, 2).reshape(len(x), -1))))


def _lstm_layer(x: Array, weights: Sequence[Array]) -> Array:
    from_input, from_state, *biases = weights

    def step(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], Array]:
        admit, keep, new, show = jnp.split(given + state[0] @ from_state.T, 4, axis=-1)
        cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((x.shape[1], from_state.shape[1]), x.dtype)
    return jax.lax.scan(step, (zeros, zeros), x @ from_input.T + sum(biases))[1]


def _batch_norm(x: Array, gamma: Array, beta: Array) -> Array:
    return jax.nn.standardize(x.astype(jnp.float32), (0, 1, 2), epsilon=1e-5).astype(x.dtype) * gamma + beta


SPELLING = Spelling(
    linear=lambda x, weight: x @ weight.T,
    embedding=lambda ids, table: table[ids],
    relu=jax.nn.relu,
    softmax=jax.nn.softmax,
    rms_norm=_rms_norm,
    attend=attend,
    top_k=jax.lax.top_k,
    arange=jnp.arange,
    add_rows=lambda count, index, rows: jax.ops.segment_sum(rows, index, count),
    lstm=lambda x, layers: functools.reduce(_lstm_layer, layers, x.swapaxes(0, 1)).swapaxes(0, 1),
    images=_channels_last,
    conv=_conv,
    batch_norm=_batch_norm,
    mean_pixel=lambda x: x.mean((1, 2)),
)
