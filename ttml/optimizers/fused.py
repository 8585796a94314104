"""The step, state and rounding that the built-in optimizers share."""

import dataclasses
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, cast

from ttml import device
from ttml.autograd import NamedParameters, Tensor
from ttml.core.clipping import measure
from ttml.core.state import check_keys, check_tensors, check_trainable, replacement_of
from ttml.device import settings
from ttml.device.card import scopes
from ttml.device.numerics.dtypes import BFLOAT16, DataType
from ttml.device.ops import unrounded
from ttml.device.ops.copies import typecast
from ttml.device.ops.optimizers import new_state
from ttml.device.runtime import foreach
from ttml.device.runtime.kernel import ELEMENT, Kernel
from ttml.optimizers.base import OptimizerBase, Options, ParamGroups
from ttml.optimizers.state import OptimizerState

Raw = device.Tensor
Numbers = tuple[Any, ...]
State = dict[str, Raw]
Rule = tuple[Kernel, Sequence[str]]
Member = tuple[str, Tensor, int]
"""A parameter, with its name and its share of each seed."""
Extras = tuple[Raw | None, Any, int | None]
"""What a fused update takes after the gradient: its scale, and the element index and seed of stochastic rounding."""


class FusedOptimizer(OptimizerBase):
    """A subclass names its state, works out a step's numbers, and updates one parameter."""

    config_type: ClassVar[type[Any]]
    state_keys: ClassVar[tuple[str, ...]] = ()  # those that its state dict always has

    def __init__(self, parameters: Mapping[str, Tensor], config: Any, param_groups: ParamGroups = ()) -> None:
        if not isinstance(config, self.config_type):
            raise TypeError(f"{self.get_name()}: got a {type(config).__name__}; use {self.config_type.__name__}.make")
        super().__init__(parameters, dataclasses.asdict(config), param_groups)
        self._steps = 0
        self._steps_of = dict.fromkeys(self._parameters, 0)
        self._members = [
            [(name, self._parameters[name], zlib.crc32(name.encode())) for name in group["params"]]
            for group in self.get_param_groups()
        ]
        self._state: dict[str, State] = {name: {} for name in self._parameters}
        for name, tensor in self._parameters.items():
            if tensor.requires_grad:
                check_trainable(f"{self.get_name()}: {name}", tensor.dtype)
                self._fit_state(name, self._state_names(self._options[self._group_of[name]]))

    def _state_names(self, options: Options) -> tuple[str, ...]:
        return self.state_keys

    def _state_dtype(self, dtype: DataType) -> DataType:
        return dtype

    def _numbers(self, options: Options, step: int) -> Numbers:
        """What the update takes for a parameter's own `step`, which counts from 1 the times that it had a gradient."""
        raise NotImplementedError

    def _rule(self, dtype: DataType, keys: Sequence[str]) -> Rule | None:
        """The kernel that updates a weight of `dtype`, and which of its state that takes. Or else write `_update`."""
        return None

    def _update(self, weight: Raw, grad: Raw, extras: Extras, numbers: Numbers, state: State) -> Raw:
        """The new weight. It replaces the entries of `state`."""
        kernel, keys = cast(Rule, self._rule(dtype := weight.spec.dtype, tuple(state)))
        operands = weight, grad, *extras, *numbers, *map(state.get, keys)
        weight, *values = kernel.several(*operands, dtype=(dtype, *[self._state_dtype(dtype)] * len(keys)))
        state.update(zip(keys, values, strict=True))
        return weight

    def _fit_state(self, name: str, keys: Sequence[str]) -> State:
        """Give a parameter just the state `keys`, with zeros for what it lacks."""
        weight, old = self._parameters[name].value, self._state[name]
        if not old:
            self._steps_of[name] = 0
        self._state[name] = {
            key: old.get(key) or new_state(weight, dtype=self._state_dtype(weight.dtype)) for key in keys
        }
        return self._state[name]

    def step(self) -> None:
        self._step(None)

    def clip_and_step(self, max_norm: float) -> Tensor:
        """Clipping joins the update, which saves a pass over the gradients and leaves them as they were."""
        if settings.current().numerics == "hardware" or type(self).step is not FusedOptimizer.step:
            return super().clip_and_step(max_norm)
        with scopes.named("optimizer"):
            norm, factor = measure(self._parameters.values(), max_norm)
        self._step(factor)
        return Tensor(norm)

    def _step(self, scale: Raw | None) -> None:
        self._steps += 1
        seed = noise_seed(self._steps)
        for options, members in zip(self._options, self._members, strict=True):
            done = self._step_together(options, members, scale, seed) if foreach.is_allowed() else set()
            if len(done) < len(members):
                with scopes.named("optimizer"):
                    self._step_each(options, [each for each in members if each[0] not in done], scale, seed)

    def _step_together(self, options: Options, members: list[Member], scale: Raw | None, seed: int) -> set[str]:
        """Update in place, with one launch for all that share a dtype and a step count. Returns who was updated."""
        names, states, steps = self._state_names(options), self._state, self._steps_of
        alike: defaultdict[tuple[int, DataType], list[Member]] = defaultdict(list)
        for member in members:
            name, tensor, _ = member
            if tensor.raw_grad is not None and tuple(states[name]) == names:
                alike[steps[name] + 1, tensor.value.spec.dtype].append(member)
        done: set[str] = set()
        for (step, dtype), some in alike.items():
            if rule := self._rule(dtype, names):
                kernel, keys = rule
                is_stochastic = rounds_stochastically(dtype, options.get("stochastic_rounding", False))
                updated = update_together(
                    kernel,
                    [tensor for _, tensor, _ in some],
                    (scale, ELEMENT, [seed ^ salt for _, _, salt in some]) if is_stochastic else (scale, None, None),
                    self._numbers(options, step),
                    [[states[name][key] for name, _, _ in some] for key in keys],
                    self._state_dtype(dtype),
                )
                steps.update(counts := {some[number][0]: step for number in updated})
                done.update(counts)
        return done

    def _step_each(self, options: Options, members: list[Member], scale: Raw | None, seed: int) -> None:
        own_counts = settings.current().numerics != "hardware"  # tt-train has one count for all parameters
        keys, stochastic = self._state_names(options), options.get("stochastic_rounding", False)
        numbers: dict[int, Numbers] = {}
        for name, tensor, salt in members:
            if (grad := tensor.raw_grad) is None:
                self._check_not_replaced(name, tensor)
                continue
            weight, state = tensor.value, self._state[name]
            if tuple(state) != keys:
                state = self._fit_state(name, keys)
            step = self._steps_of[name] = self._steps_of[name] + 1
            step = step if own_counts else self._steps
            if step not in numbers:
                numbers[step] = self._numbers(options, step)
            extras: Extras = scale, None, None
            if weight.spec.dtype is BFLOAT16 and stochastic is not False:
                weight, extras = with_rounding(weight, scale, seed ^ salt, stochastic)
            tensor.set_value(self._update(weight, grad, extras, numbers[step], state))

    def _check_not_replaced(self, name: str, tensor: Tensor) -> None:
        successor = replacement_of(tensor)
        if successor is None or successor.raw_grad is None:
            return
        if all(successor is not each for each in self._parameters.values()):
            raise RuntimeError(
                f"{self.get_name()}: {name} was given a new tensor after this optimizer was made, so it would not "
                "train; load values with assign(), or make the optimizer afterwards"
            )

    def get_steps(self) -> int:
        return self._steps

    def parameter_steps(self) -> dict[str, int]:
        """How many steps each parameter that has state has taken."""
        return {name: step for name, step in self._steps_of.items() if self._state[name]}

    def get_state_dict(self) -> dict[str, Any]:
        """A snapshot: the step count, each group's options, and a map of each kind of state.

        `parameter_steps` has the count of each parameter whose state has missed some steps.
        """
        tensors = {key: NamedParameters() for key in self.state_keys}
        for name, state in self._state.items():
            for key, value in state.items():
                tensors.setdefault(key, NamedParameters())[name] = Tensor(value)
        groups = {"param_groups": [dict(options) for options in self._options[1:]]} if self._options[1:] else {}
        initial = {} if self._initial_lrs is None else {"initial_lrs": list(self._initial_lrs)}
        behind = {name: step for name, step in self.parameter_steps().items() if step != self._steps}
        counts = {"steps": self._steps} | ({"parameter_steps": behind} if behind else {})
        return OptimizerState({**counts, **self._options[0], **groups, **initial, **tensors})

    def set_state_dict(self, dict: Mapping[str, Any]) -> None:
        """Restore what `get_state_dict` gave. Nothing changes unless all of it fits."""
        op, saved = f"{self.get_name()}.set_state_dict", OptimizerState.of(dict)
        check_keys(op, ["steps", *self._defaults], [key for key in saved if key == "steps" or key in self._defaults])
        groups = [{key: saved[key] for key in self._defaults}, *saved.get("param_groups", ())]
        if len(groups) != len(self._options):
            raise ValueError(
                f"{op}: the state has {len(groups)} parameter groups, but there are {len(self._options)} here"
            )
        options = [self._checked(self._defaults, group) for group in groups]
        state = self._restored_state(op, saved, options)
        steps, behind = int(saved["steps"]), saved.get("parameter_steps", {})
        self._steps_of = {name: int(behind.get(name, steps)) for name in self._parameters}
        self._steps, self._options, self._state = steps, options, state
        self._initial_lrs = list(saved.get("initial_lrs", ())) or self._initial_lrs

    def _restored_state(self, op: str, saved: Mapping[str, Any], options: list[Options]) -> dict[str, State]:
        tables = {key: table for key, table in saved.items() if isinstance(table, Mapping) and key != "parameter_steps"}
        wanted: dict[str, Tensor] = {}
        state: dict[str, State] = {name: {} for name in self._parameters}
        for name, tensor in self._parameters.items():
            keys = self._state_names(options[self._group_of[name]])
            # A frozen parameter has state only if it has trained before.
            wanted |= {f"{key}/{name}": tensor for key in keys if tensor.requires_grad or name in tables.get(key, ())}
        check_tensors(op, wanted, {f"{key}/{name}": each for key in tables for name, each in tables[key].items()})
        for key, table in tables.items():
            for name, tensor in table.items():
                state[name][key] = typecast(tensor.value, self._state_dtype(self._parameters[name].dtype))
        return state


def noise_seed(step: int) -> int:
    """The noise follows from the step and the parameter alone, so it resumes exactly and agrees between replicas."""
    return int.from_bytes(hashlib.blake2s(b"%d" % step, digest_size=4).digest())


def with_rounding(weight: Raw, scale: Any, seed: int, asked: bool | None) -> tuple[Raw, Extras]:
    """A bfloat16 weight and the extras for its update. It rounds stochastically if `asked`, and by default if None."""
    if unrounded.behind(weight):
        weight = unrounded.round_stochastically(weight, seed)  # with its updates in place
    return weight, (scale, ELEMENT, seed) if rounds_stochastically(BFLOAT16, asked) else (scale, None, None)


def rounds_stochastically(dtype: DataType, asked: bool | None) -> bool:
    numerics = settings.current().numerics
    return dtype is BFLOAT16 and (numerics == "default" if asked is None else asked and numerics != "float64")


def with_views(tensors: Iterable[Tensor]) -> list[Raw]:
    """The values that must not be overwritten, which holding them prevents: a view or an array may have to follow."""
    return [each.value for each in tensors if each._views or each._view_of or each._mirror]


def update_together(
    kernel: Kernel,
    parameters: Sequence[Tensor],
    extras: Sequence[Any],
    numbers: Numbers,
    state: list[list[Raw]],
    state_dtype: DataType,
) -> Sequence[int]:
    """One launch for `parameters`, of one dtype, with a list for each kind of state. See `foreach.overwrite`."""
    weights, grads = [each.value for each in parameters], [each.raw_grad for each in parameters]
    _held = with_views(parameters)
    dtypes = weights[0].spec.dtype, *[state_dtype] * len(state)
    return foreach.overwrite(kernel, [weights, grads, *extras, *numbers, *state], dtypes)
