"""Ways to break a compiled function. Each program runs eagerly and compiled, and must see the same."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import itertools
import logging
import pickle
import random
import sys
import threading
import types

import numpy as np
import pytest

import ttml
from ttml import torch

CALLS = 7  # enough for a few replays
SCALE = 1.0


def data(number, *shape, **keywords):
    return ttml.tensor(np.random.default_rng(number).normal(size=shape or (3, 4)), ttml.float32, **keywords)


def plain(value):
    if isinstance(value, ttml.Tensor):
        return value.tolist(), value.requires_grad
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def compare(program, replays):
    """`program(wrap)` yields what it sees. `replays` says whether its last call must be a replay."""
    made = []

    def wrap(function):
        made.append(ttml.compile(function))
        return made[-1]

    runs = []
    for each in (lambda function: function, wrap):
        ttml.manual_seed(0)
        runs.append([plain(seen) for seen in program(each)])
    assert runs[0]
    assert runs[1] == runs[0]
    compiled = made[-1] if isinstance(made[-1], ttml.compiler.Compiled) else made[-1].compiled_forward
    assert (not compiled.reason) == replays, compiled.reason
    return compiled


def calls(function, count=CALLS):
    return (function(data(number)) for number in range(count))


# Python state that changes between calls. Each gives a function, and a change to what that reads.


def closure():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    return lambda x: x * scale, change


def negative_zero():
    held = [0.0]
    return lambda x: 1 / (abs(x) * held[0]), lambda: held.__setitem__(0, -0.0)


def global_value():
    globals()["SCALE"] = 1.0
    return lambda x: x * SCALE, lambda: globals().update(SCALE=5.0)


def attribute():
    options = types.SimpleNamespace(inner=types.SimpleNamespace(scale=2))
    return lambda x: x * options.inner.scale, lambda: setattr(options.inner, "scale", 3)


def attribute_by_string():
    options, name = types.SimpleNamespace(alpha_1=2), "alpha"
    return lambda x: x * getattr(options, f"{name}_1"), lambda: setattr(options, "alpha_1", 3)


def new_attribute():
    options = types.SimpleNamespace()
    return lambda x: x * getattr(options, "scale", 2), lambda: setattr(options, "scale", 3)


def class_attribute():
    base = type("Base", (), {"scale": 2})
    options = type("Options", (base,), {})()
    return lambda x: x * options.scale, lambda: setattr(base, "scale", 3)


def shadowed_class_attribute():
    options = type("Options", (), {"scale": 2})()
    return lambda x: x * options.scale, lambda: setattr(options, "scale", 3)


def slot():
    options = type("Options", (), {"__slots__": ("scale",)})()
    options.scale = 2
    return lambda x: x * options.scale, lambda: setattr(options, "scale", 3)


def behind_a_property():
    options = type("Options", (), {"hidden": 2, "scale": property(lambda self: self.hidden)})()
    return lambda x: x * options.scale, lambda: setattr(options, "hidden", 3)


def module_attribute():
    config = types.ModuleType("config")
    config.scale = 2
    return lambda x: x * config.scale, lambda: setattr(config, "scale", 3)


def nested_item():
    config = {"model": [{"scale": 2}]}
    return lambda x: x * config["model"][0]["scale"], lambda: config["model"][0].update(scale=3)


def longer_deque():
    terms = collections.deque([1.0])
    return lambda x: x * sum(terms), lambda: terms.append(2.0)


def array():
    table = np.ones(4, np.float32)
    return lambda x: x * ttml.tensor(table), lambda: table.fill(3)


def default_argument():
    def scaled(x, factors=[2]):  # noqa: B006
        return x * factors[0]

    return scaled, lambda: scaled.__defaults__[0].insert(0, 3)


def partial_argument():
    factors = [2]
    return functools.partial(lambda held, x: x * held[0], factors), lambda: factors.insert(0, 3)


def decorated():
    factors = [2]
    return ttml.no_grad(lambda x: x * factors[0]), lambda: factors.insert(0, 3)


def context_manager():
    factors = [2]

    @contextlib.contextmanager
    def scale():
        yield factors[0]

    def scaled(x):
        with scale() as factor:
            return x * factor

    return scaled, lambda: factors.insert(0, 3)


def other_function():
    activations = {"chosen": ttml.relu}
    return lambda x: activations["chosen"](x), lambda: activations.update(chosen=ttml.tanh)


def tensor_value():
    weight = data(9)
    return lambda x: x * weight, lambda: weight.mul_(2)


def tensor_element():
    weight = data(9)
    return lambda x: x * weight, lambda: weight.__setitem__((0, 0), 7.0)


def tensor_through_a_view():
    weight = data(9, 2, 3, 4)
    part = weight[1]
    return lambda x: x * part, lambda: weight.add_(1)


def tensor_shape():
    weight = data(9)
    return lambda x: x * weight, lambda: setattr(weight, "data", data(8, 4))


def tensor_replaced():
    weights = [data(9)]
    return lambda x: x * weights[0], lambda: weights.__setitem__(0, data(8))


def tensors_that_shared_values():
    one = data(9)
    other = one.clone()
    return lambda x: x * one + other, lambda: other.add_(1)


def tensor_attribute():
    weight = data(9)
    return lambda x: x * weight * getattr(weight, "gain", 1), lambda: setattr(weight, "gain", 3)


def requires_grad():
    weight = data(9)
    return lambda x: x * weight, weight.requires_grad_


def network():
    return torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.BatchNorm1d(5), torch.nn.Dropout(0.5))


def evaluation():
    model = network()
    return model, model.eval


def one_layer_in_evaluation():
    model = network()
    return model, model[2].eval


def dropout_rate():
    model = network()
    return model, lambda: setattr(model[2], "p", 0.1)


def another_layer():
    model = network()
    return model, lambda: model.append(torch.nn.Tanh())


def replaced_layer():
    model = network()
    return model, lambda: model.__setitem__(0, torch.nn.Linear(4, 5))


def replaced_parameter():
    model = network()
    return model, lambda: setattr(model[0], "weight", torch.nn.Parameter(data(9, 5, 4)))


def loaded_weights():
    model = network()
    return model, lambda: model.load_state_dict(network().state_dict())


def patched_forward():
    model = network()
    return model, lambda: setattr(model[2], "forward", ttml.relu)


def forward_hook():
    model = network()
    return model, lambda: model[0].register_forward_hook(lambda module, inputs, output: output.abs())


def narrower_model():
    model = network()
    return model, model[0].bfloat16


def new_seed():
    return lambda x: ttml.dropout(x, 0.5) + ttml.randn(3, 4), lambda: ttml.manual_seed(5)


CHANGES = [
    *(closure, negative_zero, global_value, attribute, attribute_by_string, new_attribute, class_attribute, slot),
    *(shadowed_class_attribute, behind_a_property, module_attribute, nested_item, longer_deque, array, decorated),
    *(default_argument, partial_argument, context_manager, other_function, tensor_value, tensor_element),
    *(tensor_through_a_view, tensor_shape, tensor_replaced, tensors_that_shared_values, tensor_attribute),
    *(requires_grad, evaluation, one_layer_in_evaluation, dropout_rate, another_layer, replaced_layer, new_seed),
    *(replaced_parameter, loaded_weights, patched_forward, forward_hook, narrower_model),
]


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_between_replays_is_seen(case):
    def program(wrap):
        function, change = case()
        function = wrap(function)
        yield from calls(function)
        compiled = getattr(function, "compiled_forward", function)
        assert not getattr(compiled, "reason", "")
        change()
        yield from calls(function)

    compare(program, replays=True)


@pytest.mark.parametrize(
    "mode",
    [
        ttml.no_grad,
        lambda: torch.autocast("cpu"),
        lambda: ttml.numerics("float64"),
        lambda: ttml.device.configure(engine="numpy"),
        lambda: ttml.device.configure(weight_dtype=ttml.bfloat8_b),
    ],
)
def test_a_mode_is_seen(mode):
    def program(wrap):
        model = wrap(network())
        yield from calls(model)
        with mode():
            yield from calls(model)
        yield from calls(model, 2)

    compare(program, replays=True)


# Functions that a replay would get wrong. Each gives the function, and what else a program could see of it.


def branch():
    return lambda x: x * 2 if x.sum() > 0 else x * 3, list


def shape_from_values():
    return lambda x: x[x > 0] * 2, list


def through_numpy():
    return lambda x: x * float(x.numpy().max() > 1), list


def counter():
    state = types.SimpleNamespace(count=0)

    def step(x):
        state.count += 1
        return x * (1 + (state.count > 5))

    return step, lambda: state.count


def log():
    entries = []
    return lambda x: (entries.append("called"), x * 2)[1], lambda: entries


def kept_result():
    state = types.SimpleNamespace(last=None)
    return lambda x: (setattr(state, "last", x * 2), x * 3)[1], lambda: state.last


def iterator():
    factors = itertools.chain([1] * 5, itertools.repeat(2))
    return lambda x: x * next(factors), list


def generator():
    factors = (1 + number // 5 for number in itertools.count())

    def step(x):
        for factor in factors:
            return x * factor

    return step, list


def python_random():
    random.seed(0)
    return lambda x: x * (1 + (random.random() > 2)), random.getstate


def imported_inside():
    np.random.seed(0)

    def step(x):
        import numpy.random

        return x * (1 + (numpy.random.rand() > 2))

    return step, lambda: np.random.get_state()[2]


def numpy_generator():
    draws = np.random.default_rng(0)
    return lambda x: x * (1 + (draws.random() > 2)), lambda: draws.bit_generator.state


def seeded_inside():
    return lambda x: (ttml.manual_seed(3), ttml.dropout(x, 0.5))[1], list


def seed_as_a_number():
    return lambda x: x * (1 + (ttml.autograd.AutoContext.get_instance().next_seed() % 100 > 100)), list


def initializer():
    return lambda x: x * ttml.init.normal()((3, 4)), list


def prints():
    return lambda x: (print("called"), x * 2)[1], lambda: sys.stdout.getvalue()


def logs():
    logger, text = logging.Logger("quiet"), io.StringIO()
    logger.addHandler(logging.StreamHandler(text))
    return lambda x: (logger.warning("called"), x * 2)[1], text.getvalue


def hook_that_keeps():
    model, kept = network(), []
    model[0].register_forward_hook(lambda module, inputs, output: kept.append(output))
    return model, lambda: kept


def backward_hook():
    weight, kept = data(9, requires_grad=True), []

    def step(x):
        (y := x * weight).register_hook(kept.append)
        return y * 2

    return step, lambda: kept


def counting_backward():
    weight, count = data(9, requires_grad=True), [0]

    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            count[0] += 1
            return grad * 2

    return lambda x: Counted.apply(x * weight), lambda: (count[0], weight.grad)


def checkpointed():
    model = network()
    return lambda x: torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False), lambda: model[0].weight.grad


def view_of_state():
    weight = data(9)
    return lambda x: weight[0], lambda: weight.add_(1)


def changes_a_viewed_tensor():
    total = data(9)
    row = total[0]
    return lambda x: total.add_(x) * row, lambda: row


def returns_an_object():
    return lambda x: collections.deque([1]), list


def cached():
    lookup = functools.cache(lambda: ttml.ones(4))
    return lambda x: x * lookup(), lambda: lookup().add_(1)


EAGER = [
    *(branch, shape_from_values, through_numpy, counter, log, kept_result, iterator, generator, python_random, prints),
    *(imported_inside, numpy_generator, seeded_inside, seed_as_a_number, initializer, logs, hook_that_keeps, cached),
    *(backward_hook, counting_backward, checkpointed, view_of_state, changes_a_viewed_tensor, returns_an_object),
]


@pytest.mark.parametrize("case", EAGER)
def test_what_cannot_be_replayed_runs_eagerly(case):
    def program(wrap):
        with contextlib.redirect_stdout(io.StringIO()):
            function, also = case()
            for result in calls(wrap(function), 2 * CALLS):
                if getattr(result, "requires_grad", False):
                    result.sum().backward()
                yield also(), result

    assert compare(program, replays=False).replays == 0


def test_an_idle_print_does_not_matter_until_it_runs(capsys):
    debug = False

    @ttml.compile
    def double(x):
        if debug:
            print("called")
        return x * 2

    list(calls(double))
    assert double.replays
    debug = True
    list(calls(double))
    assert capsys.readouterr().out == "called\n" * CALLS


def test_arguments_of_every_kind():
    @dataclasses.dataclass
    class Pair:
        x: ttml.Tensor
        scale: float

    def program(wrap):
        function = wrap(lambda pair, y, *, by: (pair.x * pair.scale + y * by["factor"], y, None))
        whole = data(0, 9, 4)
        for scale, factor, shape in [(1, 2, (3, 4)), (1.5, 2, (3, 4)), (1, 3, (3, 4)), (1, 2, (5,)), (1, 2, (3, 4))]:
            for number in range(CALLS):
                yield function(Pair(data(number, *shape), scale), data(9, *shape), by={"factor": factor})
        for first, second in [(0, 0)] * CALLS + [(n, n + 1) for n in range(6)] + [(4, 0), (0, 3)]:
            yield function(Pair(whole[first : first + 3], 1), whole[second : second + 3], by={"factor": 2})
        for number in range(CALLS):
            yield function(Pair(x := data(number), 1), x, by={"factor": 2})

    compare(program, replays=True)


def test_an_argument_is_changed_in_place_for_all_who_hold_it():
    def program(wrap):
        function = wrap(lambda x: x.mul_(2).sum())
        for number in [*range(CALLS), -1, 0]:
            x = data(abs(number))
            before, row = x.clone(), x[0] if number < 0 else None
            yield function(x), x, before, row

    compare(program, replays=True)


def test_new_data_parts_a_tensor_from_its_aliases():
    def program(wrap):
        weight = data(9)
        update = wrap(lambda x: setattr(weight, "data", weight + x))
        yield from calls(update)
        snapshot = weight.detach()
        yield from calls(update)
        yield snapshot, weight

    compare(program, replays=True)


def test_a_step_that_is_wrapped_later_is_called():
    def program(wrap):
        weight, count = data(9, requires_grad=True), []
        optimizer = torch.optim.SGD([weight], lr=0.1)
        step = wrap(lambda x: ((x * weight).sum().backward(), optimizer.step()))
        yield from calls(step)
        optimizer.step = lambda: count.append(1)
        yield from calls(step)
        yield count, weight

    compare(program, replays=False)


def test_an_argument_may_hold_itself():
    def program(wrap):
        function, loop = wrap(lambda x, held: x * len(held)), []
        loop.append(loop)
        yield from (function(data(number), loop) for number in range(CALLS))

    compare(program, replays=False)


def test_a_list_argument_is_still_appended_to():
    def program(wrap):
        function = wrap(lambda x, results: results.append(x * 2))
        for number in range(CALLS):
            function(data(number), results := [])
            yield results

    compare(program, replays=False)


def test_results_outlive_later_calls_and_may_be_changed():
    def program(wrap):
        function = wrap(lambda x: (x * 2, ttml.tensor([1.0, 2.0]), x.clone()))
        results = []
        for result in calls(function, 2 * CALLS):
            results.append([*result, *(each.clone() for each in result)])
            for each in result:
                each[0] = 5.0
        yield results

    compare(program, replays=True)


def test_a_bad_index_raises_where_the_function_can_catch_it():
    def program(wrap):
        table = data(0)

        def lookup(ids):
            noise = ttml.randn(2, 4)
            try:
                return ttml.embedding(ids, table) + noise + ttml.randn(2, 4)
            except IndexError:
                return noise

        function = wrap(lookup)
        for last in [0] * CALLS + [3, 1]:
            yield function(ttml.tensor([1, last]))

    compare(program, replays=True)


def test_an_error_that_may_be_caught_after_a_step_keeps_the_call_eager():
    def program(wrap):
        table = data(0, requires_grad=True)
        optimizer = torch.optim.SGD([table], lr=0.1)

        @wrap
        def step(ids):
            table.sum().backward()
            optimizer.step()
            try:
                return ttml.embedding(ids, table).detach()
            except IndexError:
                return None

        yield from (step(ttml.tensor([1, last])) for last in [0] * CALLS + [3, 1])

    compare(program, replays=False)


def two_steps(weights, optimizer):
    def step(x):
        for _ in range(2):
            optimizer.zero_grad()
            sum((x * each).tanh().sum() for each in weights).backward()
            optimizer.step()

    return step


def test_an_optimizer_may_be_given_more_parameters():
    def program(wrap):
        weights = [data(number, requires_grad=True) for number in (8, 9)]
        optimizer = torch.optim.SGD(weights[:1], lr=0.1)
        step = wrap(two_steps(weights, optimizer))
        list(calls(step))
        optimizer.add_param_group({"params": weights[1:]})
        list(calls(step))
        yield weights

    compare(program, replays=True)


def test_a_step_may_change_a_weights_memory_order():
    def program(wrap):
        weight = (data(9, 4, 3).T * 1).requires_grad_()
        optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
        optimizer.state[weight]["momentum_buffer"] = data(8, 4, 3).T * 1

        @wrap
        def step(x):
            weight.grad = x.clone()
            optimizer.step()
            return weight.detach() * 2

        yield from (step(data(number, 4, 3).T) for number in range(CALLS))
        strides = weight.value.spec.strides
        optimizer.state[weight]["momentum_buffer"] = data(8)
        yield step(data(0, 4, 3).T)
        assert weight.value.spec.strides != strides

    compare(program, replays=True)


def test_a_step_of_your_own_that_changes_a_shape_is_refused_by_name():
    class Growing(torch.optim.Optimizer):
        size = 3

        def step(self):
            weight.data = ttml.ones(self.size)

    weight = ttml.ones(3, requires_grad=True)
    optimizer = Growing([weight], {})
    step = ttml.compile(lambda: (optimizer.step(), weight.detach().clone())[1])
    for _ in range(CALLS):
        step()
    optimizer.size = 4
    with pytest.raises(RuntimeError, match="left a tensor with another shape"):
        step()


def test_an_error_in_a_capture_leaves_nothing_behind():
    function = ttml.compile(lambda ids: ttml.embedding(ids, ttml.ones(3, 4)))
    for _ in range(3):
        with pytest.raises(IndexError, match="7 is out of range"):
            function(ttml.tensor([7]))
    assert sys.getprofile() is None
    assert all(function(ttml.tensor([1])).sum().item() == 4 for _ in range(CALLS))
    assert function.replays


def test_a_value_that_always_changes_stops_being_captured():
    scale = 0
    function = ttml.compile(lambda x: x * scale)
    for scale in range(100):
        assert function(ttml.ones(1)).item() == scale
    assert function.captures <= ttml.compiler.function.TRIES


class Scaled(torch.nn.Module):
    factor = 2.0

    def forward(self, x):
        return x * self.factor


class SavesItsDict(Scaled):
    def __getstate__(self):
        return dict(vars(self))


@dataclasses.dataclass(eq=False)
class Record(Scaled):
    factor: float = 2.0


def copied_by_hand(model):
    vars(other := Scaled.__new__(type(model))).update(vars(model))
    return other


@pytest.mark.parametrize("kind", [Scaled, SavesItsDict, Record])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, copied_by_hand])
def test_a_copy_of_a_compiled_module_uses_its_own_attributes(kind, duplicate):
    def program(wrap):
        model = wrap(kind())
        yield from calls(model)
        other = duplicate(model)
        other.factor = 3.0
        yield from calls(other)
        yield from calls(model, 1)

    compare(program, replays=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "__class__", type("Other", (Scaled,), {"factor": 3.0})),
        lambda model: setattr(model, "__class__", type("Other", (Scaled,), {"forward": lambda self, x: x + 1})),
        lambda model: setattr(type(model), "forward", lambda self, x: x + 1),
    ],
)
def test_a_compiled_module_follows_its_class(change):
    def program(wrap):
        model = wrap(type("Own", (Scaled,), {})())
        yield from calls(model)
        change(model)
        yield from calls(model)

    compare(program, replays=True)


@pytest.mark.parametrize(
    ("layer", "owner", "name"),
    [
        (torch.nn.LeakyReLU, torch.nn.functional, "leaky_relu"),
        (lambda: ttml.modules.MaxPool2d(1), "ttml.modules.convolution", "max_pool2d"),  # which imports it by name
        (Scaled, ttml.Tensor, "__mul__"),
    ],
)
def test_a_function_that_a_layer_calls_may_be_replaced(layer, owner, name, monkeypatch):
    def program(wrap):
        model, terms = wrap(layer()), [2.0]

        def calls(model):
            return (model(data(number, 1, 3, 4)) for number in range(CALLS))

        yield from calls(model)
        with monkeypatch.context() as patch:
            patch.setattr(sys.modules.get(owner, owner), name, lambda x, *_, **__: x + terms[0])
            yield from calls(model)
            terms[0] = 3.0
            yield from calls(model)

    compare(program, replays=True)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
def test_a_copy_of_a_compiled_module_uses_its_own_weights(duplicate):
    def program(wrap):
        model = wrap(network())
        yield from calls(model)
        other = duplicate(model)
        other[0].weight.data.add_(1)
        yield from calls(other)
        yield from calls(model, 1)

    compare(program, replays=True)


def test_compiled_functions_nest_and_bind_as_methods():
    def program(wrap):
        factors = [2]

        class Scaler:
            @wrap
            def scaled(self, x):
                return x * factors[0]

        scaler = Scaler()
        outer = wrap(lambda x: scaler.scaled(x) + 1)
        for factors[0] in (2, 3):
            yield from calls(scaler.scaled)
            yield from calls(outer)

    compare(program, replays=True)


def test_threads_share_a_compiled_function():
    function, wrong = ttml.compile(lambda x: (x * 2 + 1).sum()), []

    def work(first):
        wrong.extend(n for n in range(first, first + 60) if function(ttml.full((4,), float(n))).item() != 8 * n + 4)

    threads = [threading.Thread(target=work, args=(100 * number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_only_a_function_or_a_module_is_taken():
    with pytest.raises(TypeError, match="got a int; give a function or a module"):
        ttml.compile(3)
