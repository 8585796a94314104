"""The tasks in JAX: the whole step under one `jit`, with optax's AdamW and donated buffers."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from benchmarks import workloads
from benchmarks.contenders import Contender, Timed
from benchmarks.models import FUNCTIONAL, in_jax, pinn, research
from benchmarks.workloads import WORKLOADS, Workload

SPELLING = research.Spelling(
    jnp.exp,
    jnp.log,
    jnp.tanh,
    jnp.sqrt,
    sum=lambda x: x.sum(axis=-1, keepdims=True),
    constant_max=lambda x: jax.lax.stop_gradient(x).max(axis=-1, keepdims=True),
    pick=lambda x, index: jnp.take_along_axis(x, index, axis=-1),
    swap=jnp.swapaxes,
)


def _derivative(function: pinn.Function) -> pinn.Function:
    return jax.grad(lambda x: function(x).sum())


PINN_SPELLING = pinn.Spelling(
    lambda x, weight, bias: x @ weight.T + bias,
    jnp.tanh,
    jnp.sin,
    mse_loss=lambda a, b: jnp.square(a - b).mean(),
    curvature=lambda function, points: _derivative(_derivative(function))(points),
)


def _shapes_and_loss(workload: Workload, dtype: str) -> tuple[in_jax.Shapes, Callable[..., Array]]:
    size = workload.size
    if workload.model == "pinn":
        return pinn.parameter_shapes(), lambda p, key, points, _: pinn.loss(PINN_SPELLING, p, points.astype(dtype))
    if size and workload.model == "research":
        bias = jnp.asarray(research.causal_bias(size), dtype)
        return research.parameter_shapes(size), lambda p, key, *batch: research.loss(SPELLING, size, p, bias, *batch)
    text = FUNCTIONAL.get(workload.model)

    def model(p: in_jax.Parameters, inputs: Array, *rest: Any) -> Any:
        if text:
            return text.logits(in_jax.SPELLING, workload, p, inputs)
        return getattr(in_jax, workload.model)(p, inputs, *rest)

    def loss(p: in_jax.Parameters, key: Array, inputs: Array, targets: Array) -> Array:
        logits = model(p, inputs, size, key) if size else model(p, inputs.astype(dtype))
        rows = logits.reshape(targets.size, -1).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(rows, targets.ravel()).mean()

    return (text or in_jax).parameter_shapes(workload), loss


class Training:
    """Calling it takes a step and returns the loss."""

    def __init__(self, contender: Contender, workload: Workload) -> None:
        shapes, loss = _shapes_and_loss(workload, contender.precision)
        every = {name: jnp.asarray(workloads.first_weights(name, shapes[name]), contender.precision) for name in shapes}
        trained = {name: value for name, value in every.items() if "lora_" in name} or every
        self.frozen = {name: value for name, value in every.items() if name not in trained}
        optimizer = optax.adamw(
            workloads.LEARNING_RATE, *workloads.BETAS, workloads.EPSILON, weight_decay=workloads.WEIGHT_DECAY
        )
        if workload.size:
            optimizer = optax.chain(optax.clip_by_global_norm(workloads.MAX_GRAD_NORM), optimizer)

        @functools.partial(jax.jit, donate_argnums=0)
        def step(state: Any, frozen: dict[str, Array], *batch: Array) -> tuple[Any, Array]:
            trained, moments, key = state
            key, dropout_key = jax.random.split(key)
            value, grads = jax.value_and_grad(lambda p: loss(p | frozen, dropout_key, *batch))(trained)
            updates, moments = optimizer.update(grads, moments, trained)
            return (optax.apply_updates(trained, updates), moments, key), value

        self.step = step
        self.state = (trained, jax.jit(optimizer.init)(trained), jax.random.key(0))
        self.batches = itertools.cycle(workload.batches())

    def __call__(self) -> float:
        self.state, loss = self.step(self.state, self.frozen, *next(self.batches))
        return float(loss)


def train(contender: Contender, workload: str, scale: int = 1) -> Timed:
    return Training(contender, WORKLOADS[workload].scaled(scale))


def matmul(contender: Contender, side: int) -> Timed:
    a, b = jax.random.uniform(jax.random.key(0), (2, side, side), contender.precision)
    product = jax.jit(lambda a, b: a @ b.T)
    return lambda: product(a, b).block_until_ready()
