"""Limited-memory BFGS, after Nocedal and Wright's Numerical Optimization (algorithms 7.4, 3.5 and 3.6)."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import ttml
from ttml import Tensor
from ttml.torch.nn.utils import parameters_to_vector
from ttml.torch.optim.optimizer import Closure, Optimizer

ENOUGH_DECREASE, ENOUGH_FLATTENING = 1e-4, 0.9  # the two Wolfe conditions
MOST_TRIALS = 25


class _Trial(NamedTuple):
    """A point on the line of the search."""

    length: float
    loss: float
    gradient: Tensor
    slope: float


def _dot(a: Tensor, b: Tensor) -> float:
    return float((a * b).sum())


def _largest(vector: Tensor) -> float:
    return float(ttml.norm(vector, math.inf))


def _move_to(point: Tensor, parameters: list[Tensor]) -> None:
    for each, part in zip(parameters, ttml.split(point, [each.numel() for each in parameters]), strict=True):
        each.copy_(part.reshape(each.shape))


class LBFGS(Optimizer):
    """One `step` makes up to `max_iter` updates. Its closure clears the gradients, and computes the loss and them."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn is {line_search_fn!r}; give None or 'strong_wolfe'")
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(
            params, {"lr": lr, **limits, **tolerances, "history_size": history_size, "line_search_fn": line_search_fn}
        )
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS: treats all parameters as one vector, so it takes only one group")

    @ttml.no_grad()
    def step(self, closure: Closure) -> Any:  # type: ignore[override]
        (group,) = self.param_groups
        parameters, least_change = group["params"], group["tolerance_change"]
        state = self.state[parameters[0]]
        losses = []

        def evaluate() -> tuple[float, Tensor]:
            with ttml.enable_grad():
                losses.append(closure())
            state["func_evals"] = state.get("func_evals", 0) + 1
            gradients = (ttml.zeros_like(each) if each.grad is None else each.grad for each in parameters)
            return float(losses[-1]), parameters_to_vector(gradients)

        def attempt(length: float) -> _Trial:
            _move_to(origin + direction * length, parameters)
            loss, gradient = evaluate()
            return _Trial(length, loss, gradient, _dot(gradient, direction))

        loss, gradient = evaluate()
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            state["n_iter"] = state.get("n_iter", 0) + 1
            direction = _direction(state, gradient, group["history_size"])
            length = float(group["lr"]) * (min(1, 1 / float(ttml.norm(gradient, 1))) if state["n_iter"] == 1 else 1)
            start = _Trial(0.0, loss, gradient, _dot(gradient, direction))
            if start.slope > -least_change:
                break
            origin = parameters_to_vector(parameters)
            if group["line_search_fn"]:
                length, loss, gradient, _ = _line_search(attempt, start, length, least_change / _largest(direction))
            state["last_gradient"], state["last_move"] = start.gradient, direction * length
            _move_to(origin + state["last_move"], parameters)
            if iteration == group["max_iter"]:
                break
            if not group["line_search_fn"]:
                loss, gradient = evaluate()
            has_stalled = _largest(state["last_move"]) <= least_change or abs(loss - start.loss) < least_change
            if has_stalled or len(losses) >= group["max_eval"]:
                break
        return losses[0]


def _direction(state: dict[str, Any], gradient: Tensor, history_size: int) -> Tensor:
    """Remember how the last move changed the gradient, and apply the inverse Hessian that the history implies."""
    history = state.get("history", [])
    if "last_move" in state:
        move, change = state.pop("last_move"), gradient - state.pop("last_gradient")
        if (curvature := _dot(move, change)) > 1e-10:
            history = state["history"] = [*history, (move, change, curvature)][-history_size:]
    direction, weights = -gradient, []
    for move, change, curvature in reversed(history):
        weights.append(_dot(move, direction) / curvature)
        direction = ttml.sub(direction, change, alpha=weights[-1])
    if history:
        _, change, curvature = history[-1]
        direction = direction * (curvature / _dot(change, change))
    for (move, change, curvature), weight in zip(history, reversed(weights), strict=True):
        direction = ttml.add(direction, move, alpha=weight - _dot(change, direction) / curvature)
    return direction


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """Where, from `low` to `high`, the cubic through two trials is least."""
    first = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
    if not (square := first * first - a.slope * b.slope) >= 0:
        return (low + high) / 2
    second = math.copysign(math.sqrt(square), b.length - a.length)
    spread = b.slope - a.slope + 2 * second
    found = b.length - (b.length - a.length) * (b.slope + second - first) / spread if spread else math.nan
    return min(max(found, low), high) if math.isfinite(found) else (low + high) / 2


def _line_search(attempt: Callable[[float], _Trial], start: _Trial, length: float, resolution: float) -> _Trial:
    """A step that meets the strong Wolfe conditions, or else the best that was tried."""
    best, far = start, None  # once `far` is known, such a step lies between the two
    for _ in range(MOST_TRIALS):
        trial, before = attempt(length), best
        if not trial.loss <= start.loss + ENOUGH_DECREASE * length * start.slope or trial.loss >= best.loss:
            far = trial
        elif abs(trial.slope) <= -ENOUGH_FLATTENING * start.slope:
            return trial
        else:
            has_passed = trial.slope * (1 if far is None else far.length - best.length) >= 0
            best, far = trial, best if has_passed else far
        if far is None:
            length = _cubic_minimum(before, trial, length + 0.01 * (length - before.length), 10 * length)
            continue
        low, high = sorted((best.length, far.length))
        if high - low <= resolution:
            break
        length = _cubic_minimum(best, far, low + 0.1 * (high - low), high - 0.1 * (high - low))
    return best
