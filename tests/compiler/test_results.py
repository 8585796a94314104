"""A replay gives what the eager call gives: over the op table, the models and the optimizers."""

import numpy as np
import pytest

import ttml
from tests.compiler.test_guards import CALLS, compare, data, network
from tests.models import small
from tests.ops import running
from tests.ops.table import TABLE
from ttml import optimizers, torch
from ttml.models.linear_regression import LinearRegression
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters

READ_VALUES = {"bincount", "ctc_loss", "nonzero", "unique"}
READ_VALUES |= {"Tensor.__getitem__", "one_hot", "quantile", "repeat_interleave"}  # in some of their samples
GRADIENTS_MEET = {"svd", "qr", "lstm", "gru", "rnn_tanh", "rnn_relu"}  # those of several results, in another order
MODELS = {
    "gpt": lambda: small.gpt(dropout=0.2),
    "llama": lambda: small.llama(dropout=0.2),
    "qwen3": small.qwen3,
    "deepseek": small.deepseek,
    "mlp": lambda: MultiLayerPerceptron(MultiLayerPerceptronParameters(12, [40, 16], 10)),
    "linear regression": lambda: (np.random.seed(0), LinearRegression(12, 10))[1],
}


def arrays(tensors):
    return [None if each is None else each.to_numpy() for each in tensors]


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_the_op_table(row, engine):
    check_sample(row, row.samples[0], on_temporaries=False)
    for call in row.samples if engine == "llvm" else row.samples[:1]:  # only `llvm` rewrites what it replays
        check_sample(row, call, on_temporaries=True)


def check_sample(row, call, on_temporaries):
    """Temporaries lie side by side in one block, so a job that ignored where its tensor starts would hit another."""
    operation = row.op

    def copies(tensors):
        return [each * 1.0 if each.is_floating_point() else each.clone() for each in tensors]

    def op(*inputs):
        if not on_temporaries:
            return running.several(call.bind(operation, inputs)())
        neighbour = ttml.ones(40).cumsum(0)
        return [*copies(running.several(call.bind(operation, copies(inputs))())), neighbour.cumsum(0)]

    def results(function):
        ttml.manual_seed(1)
        inputs = running.tensors(call, [each * 0.75 if each.dtype.kind == "f" else each for each in call.arrays()])
        outputs, gradients = function(*inputs), []
        for output, weights in zip(outputs, running.upstream(outputs), strict=True):
            if output.requires_grad:
                output.backward(True, gradient=ttml.tensor(weights, output.dtype))
                for each in inputs:
                    gradients.append(each.grad)
                    each.grad = None
        return arrays([*outputs, *inputs]), arrays(gradients)

    compiled, captured = ttml.compile(op), call.arrays()
    for _ in range(6):
        if not any(each.replays or each.is_eager for each in compiled._signatures.values()):
            compiled(*running.tensors(call, captured))
    (replayed_values, replayed), (eager_values, eager) = results(compiled), results(op)
    np.testing.assert_equal(replayed_values, eager_values)
    if row.name in GRADIENTS_MEET:
        for pair in zip(replayed, eager, strict=True):
            if pair[1] is not None:
                running.assert_close(*pair, running.TOLERANCES[ttml.float32])
    else:
        np.testing.assert_equal(replayed, eager)
    allowed = ["", "a result shares its memory with another tensor"]
    assert compiled.reason in allowed + ["it reads a tensor's values"] * (row.name in READ_VALUES)


def batch(seed, name="gpt"):
    if name in ("mlp", "linear regression"):
        return data(seed, 8, 1, 1, 12), ttml.tensor(np.random.default_rng(seed).integers(10, size=(8, 1)))
    tokens = small.tokens(seed, small.CONTEXT + 1)
    return small.ids(tokens[:, :-1]), ttml.Tensor.from_numpy(tokens[:, 1:])


def training(name, whole, wrap):
    model = MODELS[name]()
    optimizer = optimizers.AdamW(model.parameters(), optimizers.AdamWConfig.make(1e-2, 0.9, 0.99, 1e-8, 0.1))
    model = model if whole else wrap(model)

    def step(ids, targets):
        optimizer.zero_grad()
        loss = ttml.ops.loss.cross_entropy_loss(model(ids), targets)
        loss.backward()
        norm = optimizer.clip_and_step(1.0)
        ttml.autograd.AutoContext.get_instance().reset_graph()
        return loss, norm

    return model, optimizer, wrap(step) if whole else step


@pytest.mark.parametrize("whole", [False, True], ids=["forward", "step"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_to_the_same_bits(name, whole, engine):
    def program(wrap):
        model, optimizer, step = training(name, whole, wrap)
        for number in range(CALLS + 2):
            optimizer.set_lr(1e-2 / (1 + number))
            yield step(*batch(number, name))
        yield list(model.state_dict().values()), [each.grad for each in model.parameters().values()]

    compare(program, replays=name != "deepseek")  # whose routing decides shapes


@pytest.mark.parametrize("whole", [False, True], ids=["forward", "step"])
def test_the_card_profile_is_the_same(whole):
    def program(wrap):
        _, _, step = training("gpt", whole, wrap)
        for number in range(CALLS):
            step(*batch(number))
        with ttml.device.profile() as profile:
            loss = step(*batch(0))
        yield loss, [(each.name, each.tiles, each.module) for each in profile.programs]
        yield step(*batch(1))

    compare(program, replays=True)


class Signs(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] * parameter.grad.sign()


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop, Signs])
@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
def test_rates_and_step_counts_stay_live(kind, dtype):
    def program(wrap):
        model = network().to(dtype)
        optimizer = kind(model.parameters(), lr=0.1)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [CALLS + 1])

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            schedule.step()
            return loss.detach()

        for number in range(2 * CALLS):
            optimizer.param_groups[0]["lr"] *= 0.9
            yield step(data(number).to(dtype)), list(model.state_dict().values())

    compare(program, replays=True)


def test_a_step_that_reads_its_schedule_runs_eagerly():
    def program(wrap):
        weight = data(9, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.1)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [CALLS + 1])

        @wrap
        def step(x):
            (x * weight).sum().backward()
            optimizer.step()
            schedule.step()
            return x * optimizer.param_groups[0]["lr"]

        yield from (step(data(number)) for number in range(2 * CALLS))

    compare(program, replays=False)


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
def test_gradients_accumulate_and_a_hand_written_update_applies(dtype):
    def program(wrap):
        weight = ttml.tensor(np.ones((3, 4)), dtype, requires_grad=True)

        @wrap
        def update():
            with ttml.no_grad():
                weight.sub_(1e-3 * weight.grad)
            weight.grad = None

        accumulate = wrap(lambda x: (x * weight).tanh().sum().backward())
        for number in range(4 * CALLS):
            accumulate(data(number).to(dtype))
            yield weight.grad.clone()
            if number % 3 == 2:
                update()
        assert not getattr(update, "reason", "")

    compare(program, replays=True)


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
def test_a_shared_weight_accumulates_over_batches_to_the_same_bits(dtype):
    """A resumed run starts with eager calls, so it would otherwise part from one that was never stopped."""

    def program(wrap):
        weight = data(9, 4, 4).to(dtype).requires_grad_()

        @wrap
        def loss(x):
            for _ in range(6):
                x = (x @ weight).tanh()
            return x.sum()

        for number in range(2 * CALLS):
            loss(data(number).to(dtype)).backward()
            yield weight.grad.clone()
            weight.grad = weight.grad if number % 3 else None

    compare(program, replays=True)


def test_two_optimizers_take_turns_in_one_step():
    def program(wrap):
        maker, judge = torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)
        both = [torch.optim.Adam(each.parameters(), lr=0.1) for each in (maker, judge)]

        @wrap
        def step(real):
            fake = maker(torch.randn(3, 4))
            both[0].zero_grad()
            (-judge(fake).mean()).backward()
            both[0].step()
            both[1].zero_grad()
            (judge(fake.detach()).mean() - judge(real).mean()).backward()
            both[1].step()
            return judge(maker(real)).detach()

        yield from (step(data(number)) for number in range(2 * CALLS))

    compare(program, replays=True)


def test_each_result_has_its_own_gradient():
    def program(wrap):
        trunk, left, right = (data(number, requires_grad=True) for number in (7, 8, 9))

        @wrap
        def heads(x):
            shared = (x * trunk).tanh()
            logits = shared * left
            return logits, logits.square().sum(), shared * right

        for number, used in enumerate([(0, 1, 2)] * CALLS + [(0,), (1,), (2,), (1, 2)]):
            trunk.grad = left.grad = right.grad = None
            results = heads(data(number))
            sum(results[each].sum() for each in used).backward()
            yield results, results[0].grad, trunk.grad, left.grad, right.grad

    compare(program, replays=True)


def test_calls_chain_before_one_backward_pass():
    def program(wrap):
        weight = data(9, 4, 4, requires_grad=True)
        cell = wrap(lambda state: (state @ weight).tanh())
        state = data(0) @ weight
        for _ in range(2 * CALLS):
            state = cell(state)
        yield ttml.autograd.grad(state.sum(), [weight], retain_graph=True)
        state.sum().backward()
        yield weight.grad
        with pytest.raises(RuntimeError, match="was freed"):
            state.sum().backward()

    compare(program, replays=True)


@pytest.mark.parametrize("inside", [False, True])
def test_second_derivatives(inside):
    def program(wrap):
        model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh())

        def penalty(x):
            (slope,) = ttml.autograd.grad(model(x).sum(), [x], create_graph=True)
            return slope.square().sum()

        model, penalty = (model, wrap(penalty)) if inside else (wrap(model), penalty)
        for number in range(CALLS):
            penalty(data(number, requires_grad=True)).backward()
            yield model[0].weight.grad.clone()

    compare(program, replays=inside)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
@pytest.mark.parametrize("lengths", [None, [6, 4, 1]])
def test_recurrent_layers_replay_a_length_that_they_have_seen(kind, lengths, engine, monkeypatch):
    layer = kind(4, 5, num_layers=2, bidirectional=True)

    def results(number):
        layer.zero_grad()
        x = data(number, 6, 3, 4, requires_grad=True)
        outputs, last = layer(torch.nn.utils.rnn.pack_padded_sequence(x, lengths) if lengths else x)
        outputs = outputs.data if lengths else outputs
        (outputs.square().sum() + last[-1].sum()).backward()
        return arrays([outputs, last[-1], x.grad, *(each.grad for each in layer.parameters())])

    with ttml.device.profile():  # which sees each launch
        expected = results(0)
    for number in range(1, 4):
        results(number)
    monkeypatch.setattr("ttml.device.ops.recurrent._gates_by_step", None)
    np.testing.assert_equal(results(0), expected)


@pytest.mark.parametrize("settings", [{"engine": "tiles"}, {"numerics": "float64"}])
def test_the_engines_that_are_for_checking_replay_too(settings):
    def program(wrap):
        with ttml.device.configure(**settings):
            model = wrap(network())
            for number in range(CALLS):
                model.zero_grad()
                (loss := model(data(number)).tanh().sum()).backward()
                yield loss, model[0].weight.grad

    compare(program, replays=True)


def test_a_profile_that_begins_after_a_replayed_forward_pass_is_refused():
    weight = data(9, requires_grad=True)
    function = ttml.compile(lambda x: (x * weight).tanh().exp().sum())
    *_, loss = (function(data(number)) for number in range(CALLS))
    with ttml.device.profile(), pytest.raises(RuntimeError, match="begin the profile before the forward pass"):
        loss.backward()
    assert weight.grad is None


@pytest.mark.parametrize("whole", [False, True], ids=["forward", "step"])
def test_a_large_call_is_replayed_only_as_a_whole_step(whole, engine, monkeypatch):
    monkeypatch.setattr("ttml.compiler.capturing.LARGEST", 1000)

    def program(wrap):
        model, _, step = training("gpt", whole, wrap)
        yield from (step(*batch(number)) for number in range(CALLS))
        yield list(model.state_dict().values())

    compare(program, replays=whole)


def test_a_large_step_that_adds_to_its_gradients_runs_eagerly(monkeypatch):
    monkeypatch.setattr("ttml.compiler.capturing.LARGEST", 10)
    monkeypatch.setattr("ttml.compiler.capturing.MOST_REPLACED", 10)

    def program(wrap):
        weight = data(9, requires_grad=True)
        accumulate = wrap(lambda x: (x * weight).tanh().sum().backward())
        for number in range(CALLS):
            accumulate(data(number))
        yield weight.grad

    compare(program, replays=False)
