"""Optimizer updates, each one pass over a parameter. `foreach` runs them in place where nothing else reads.

A rule takes the weight, the gradient, its numbers and then its state, and returns the new weight and the new state.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.numerics import rounding
from ttml.device.ops.clipping import square_sum
from ttml.device.ops.linalg import matmul
from ttml.device.ops.views import transpose, view_reshape
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # from Keller Jordan's Muon


def rounding_noise(element: Block, seed: Block) -> tuple[Block, Block]:
    """Two 16-bit numbers for each element. A fresh uniform seed makes them uniform and independent between steps.

    That is all that unbiased rounding needs, so no hash is paid for.
    """
    bits = element * 0x9E3779B1 + seed
    return bits >> 16, bits & 0xFFFF


def _fused(rule: Callable[..., Sequence[Block]]) -> Kernel:
    """`rule` as a kernel. Given a scale it scales the gradient first, and given a seed it rounds stochastically."""

    def update(weight: Block, grad: Block, scale: Block, element: Block, seed: Block, *rest: Block) -> Block:
        weight, *state = rule(weight, grad if scale is None else grad * scale, *rest)
        if seed is None:
            return weight, *state
        for_weight, for_state = rounding_noise(element, seed)
        return rounding.stochastic(weight, for_weight), *(rounding.stochastic(each, for_state) for each in state)

    return Kernel(update, rule.__name__.strip("_"), flush_denormals=True, in_place=True)


def _sgd(
    weight: Block, grad: Block, lr: Block, decay: Block, momentum: Block, inflow: Block, ahead: Block, *state: Block
) -> Sequence[Block]:
    """`ahead` is 1 for Nesterov's momentum and None otherwise."""
    grad = grad + weight * decay
    if not state:
        return [weight - lr * grad]
    velocity = state[0] * momentum + grad * inflow
    return weight - lr * (velocity if ahead is None else grad + velocity * momentum), velocity


def _moments(grad: Block, beta1: Block, beta2: Block, mean: Block, square: Block) -> tuple[Block, Block]:
    return mean * beta1 + grad * (1 - beta1), square * beta2 + grad * grad * (1 - beta2)


def _adamw(
    weight: Block, grad: Block, beta1: Block, beta2: Block, step_size: Block, epsilon: Block, keep: Block, *state: Block
) -> Sequence[Block]:
    """Bias correction is folded into `step_size` and `epsilon`, and decay into `keep`. A third state is AMSGrad's."""
    mean, square = _moments(grad, beta1, beta2, *state[:2])
    peaks = [np.maximum(peak, square) for peak in state[2:]]
    weight = weight * keep - step_size * mean / (np.sqrt(peaks[0] if peaks else square) + epsilon)
    return weight, mean, square, *peaks


def _adamw_kahan(weight: Block, grad: Block, *rest: Block) -> Sequence[Block]:
    """The last state is what rounding the weight has left over, which joins the next update."""
    exact, *moments = _adamw(weight + rest[-1], grad, *rest[:-1])
    rounded = rounding.nearest_even(exact)
    return rounded, *moments, exact - rounded


def _adamw_master(weight: Block, grad: Block, *rest: Block) -> Sequence[Block]:
    """The last state is the weight in float32. Where the weight has since been loaded or assigned, the weight wins."""
    master = np.where(rounding.nearest_even(rest[-1]) == weight, rest[-1], weight)
    master, *moments = _adamw(master, grad, *rest[:-1])
    return rounding.nearest_even(master), *moments, master


def _adam(weight: Block, grad: Block, decay: Block, *rest: Block) -> Sequence[Block]:
    """Adam's decay is added to the gradient, where AdamW's shrinks the weight."""
    return _adamw(weight, grad + weight * decay, *rest)


def _blended_adam(weight: Block, grad: Block, decay: Block, keep: Block, *rest: Block) -> Sequence[Block]:
    """NAdam's and RAdam's. If `epsilon` is None, the step is not divided by the root of the mean square."""
    beta1, beta2, of_mean, of_grad, epsilon, *state = rest
    grad = grad + weight * decay
    mean, square = _moments(grad, beta1, beta2, *state)
    step = mean * of_mean + grad * of_grad
    return weight * keep - (step if epsilon is None else step / (np.sqrt(square) + epsilon)), mean, square


def _adamax(weight: Block, grad: Block, decay: Block, *rest: Block) -> Sequence[Block]:
    beta1, beta2, step_size, epsilon, mean, peak = rest
    grad = grad + weight * decay
    mean, peak = mean * beta1 + grad * (1 - beta1), np.maximum(peak * beta2, abs(grad) + epsilon)
    return weight - step_size * mean / peak, mean, peak


def _rmsprop(
    weight: Block, grad: Block, lr: Block, decay: Block, inflow: Block, epsilon: Block, *rest: Block
) -> Sequence[Block]:
    """The state is the mean square, then the mean if `centred`, then the velocity. Either switch may be None."""
    momentum, centred, *state = rest
    grad = grad + weight * decay
    square = state[0] + (grad * grad - state[0]) * inflow
    means = [] if centred is None else [state[1] + (grad - state[1]) * inflow]
    step = grad / (np.sqrt(square - means[0] * means[0] if means else square) + epsilon)
    velocities = [] if momentum is None else [state[-1] * momentum + step]
    return weight - lr * (velocities[0] if velocities else step), square, *means, *velocities


def _adagrad(weight: Block, grad: Block, lr: Block, decay: Block, epsilon: Block, total: Block) -> Sequence[Block]:
    grad = grad + weight * decay
    total = total + grad * grad
    return weight - lr * grad / (np.sqrt(total) + epsilon), total


def _adadelta(
    weight: Block, grad: Block, lr: Block, decay: Block, inflow: Block, epsilon: Block, square: Block, moved: Block
) -> Sequence[Block]:
    """The state is the mean square of the gradients, and that of the steps."""
    grad = grad + weight * decay
    square = square + (grad * grad - square) * inflow
    step = np.sqrt((moved + epsilon) / (square + epsilon)) * grad
    return weight - lr * step, square, moved + (step * step - moved) * inflow


def _muon_momentum(velocity: Block, grad: Block, momentum: Block) -> Sequence[Block]:
    return [velocity * momentum + grad]


sgd, adamw, adamw_kahan, adamw_master = map(_fused, (_sgd, _adamw, _adamw_kahan, _adamw_master))
adam, rmsprop, adagrad, adadelta = _fused(_adam), _fused(_rmsprop), _fused(_adagrad), _fused(_adadelta)
blended_adam, adamax, muon_momentum = _fused(_blended_adam), _fused(_adamax), _fused(_muon_momentum)


@Kernel
def new_state(weight: Block) -> Block:
    """Zeros that lie wherever `weight` does."""
    return np.zeros_like(weight)


@Kernel
def _unit_norm(x: Block, total: Block) -> Block:
    return x / np.maximum(np.sqrt(total), 1e-7)


def orthogonalize(tensor: Tensor, steps: int) -> Tensor:
    """Push a matrix's singular values towards 1 by Newton-Schulz iteration. Rows are the first axis longer than 1."""
    rows = next((size for size in tensor.shape if size > 1), 1)
    x = view_reshape(tensor, (rows, -1))
    tall = rows > x.shape[1]
    x = _unit_norm(transpose(x) if tall else x, square_sum(x), dtype=x.dtype)
    a, b, c = NEWTON_SCHULZ
    for _ in range(steps):
        gram = matmul(x, x, transpose_b=True)
        x = matmul(matmul(gram * c, gram, bias=gram * b), x, bias=x * a)
    return view_reshape(transpose(x) if tall else x, tensor.shape)
