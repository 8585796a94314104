"""Dtypes, devices, generators, autocast and autograd of `ttml.torch`."""

import importlib

import numpy as np
import pytest

import ttml
import ttml.torch as torch
from ttml.torch import nn
from ttml.torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize(
    "ask",
    [
        lambda: torch.ones(1).cuda(),
        lambda: torch.ones(1).to("cuda:0"),
        lambda: torch.ones(1, device=torch.device("cuda")),
        lambda: torch.ones(1).type(torch.cuda.FloatTensor),
        lambda: nn.Linear(1, 1).to(0),
        lambda: nn.Linear(1, 1, device="cuda"),
    ],
)
def test_asking_for_cuda_gets_a_message(ask):
    assert not torch.cuda.is_available()
    with pytest.raises(RuntimeError, match=r"no 'cuda.*use 'cpu'"):
        ask()


@pytest.mark.parametrize(
    "ask",
    [
        lambda: torch.ones(1).double(),
        lambda: torch.ones(1, dtype=torch.double),
        lambda: torch.ones(1).to(torch.float64),
        lambda: torch.tensor([1], dtype=float),
        lambda: torch.DoubleTensor([1]),
        lambda: nn.Linear(1, 1).double().weight.detach().fill_(1),
    ],
)
def test_double_is_float64_or_an_error(ask):
    with pytest.raises(TypeError, match="--numerics float64"):
        ask()
    with ttml.numerics("float64"):
        assert (ask() + 1e-12).item() == 1 + 1e-12


def test_an_integer_beyond_int32_raises():
    with pytest.raises(OverflowError, match="does not fit"):
        torch.from_numpy(np.array([2**31]))
    with pytest.raises(OverflowError, match="does not fit"):
        torch.LongTensor([2**40])


def test_a_missing_name_or_argument_says_so():
    with pytest.raises(AttributeError, match=r"ttml has no torch\.fft"):
        torch.fft  # noqa: B018
    with pytest.raises(AttributeError, match=r"ttml has no torch\.nn\.LazyLinear"):
        nn.LazyLinear  # noqa: B018
    with pytest.raises(NotImplementedError, match="scale_grad_by_freq"):
        nn.Embedding(3, 3, scale_grad_by_freq=True)
    assert importlib.import_module("ttml.torch.backends.cudnn") is torch.backends.cudnn


def test_a_generator_is_a_stream_of_its_own():
    torch.manual_seed(0)
    expected, first = torch.rand(3), torch.Generator().manual_seed(5)
    state = first.get_state()
    torch.manual_seed(0)
    drawn = [torch.randn(3, generator=first), torch.empty(3).uniform_(generator=first)]
    assert torch.equal(torch.rand(3), expected)
    second = torch.Generator().set_state(state)
    assert torch.equal(torch.randn(3, generator=second), drawn[0])
    assert torch.equal(nn.init.uniform_(torch.empty(3), generator=second), drawn[1])


def test_draws_have_their_distributions():
    torch.manual_seed(0)
    empty = torch.empty(20000)
    assert torch.bernoulli(empty + 0.2).mean().item() == pytest.approx(0.2, abs=0.02)
    assert empty.clone().exponential_(4).mean().item() == pytest.approx(0.25, abs=0.01)
    assert torch.normal(empty + 3, 2).std().item() == pytest.approx(2, abs=0.05)
    assert empty.clone().random_(2, 5).unique().tolist() == [2, 3, 4]
    # The means of a standard normal within these bounds.
    for low, high, mean in (0, 1, 0.4599), (3, 4, 3.2605):
        values = nn.init.trunc_normal_(empty, a=low, b=high)
        assert low <= values.min() <= values.max() <= high
        assert values.mean().item() == pytest.approx(mean, abs=0.01)
    rows = nn.init.orthogonal_(torch.empty(3, 8), gain=2)
    assert torch.allclose(rows @ rows.T, 4 * torch.eye(3), atol=1e-5)


def test_autocast_runs_products_in_bfloat16():
    layer, x = nn.Linear(4, 4), torch.randn(2, 4)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        results = [layer(x), x @ x.T, torch.einsum("ab,cb->ac", x, x), x.mm(x.T)]
        assert (x + x).dtype is torch.float32
        with torch.autocast("cpu", enabled=False):
            assert layer(x).dtype is torch.float32
    with torch.cuda.amp.autocast():
        assert layer(x).dtype is torch.float32
    assert {each.dtype for each in results} == {torch.bfloat16}
    results[0].sum().backward()
    assert layer.weight.grad.dtype is torch.float32


class ScaledRound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scale, x):
        ctx.scale, signs = scale, x.sign()
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(signs)
        return (x * scale).round(), signs

    @staticmethod
    def backward(ctx, grad, _):
        assert ctx.needs_input_grad == (False, True)
        return None, grad * ctx.scale * (ctx.saved_tensors[0] > 0)


def test_a_function_has_pytorchs_calling_rules():
    x = torch.tensor([-1.2, 0.7], requires_grad=True)
    rounded, signs = ScaledRound.apply(3, x)
    rounded.sum().backward()
    assert (rounded.tolist(), signs.requires_grad, x.grad.tolist()) == ([-4, 2], False, [0, 3])


def test_a_checkpointed_block_has_the_same_gradients_and_dropout():
    block, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Tanh()), torch.randn(3, 4, requires_grad=True)
    found = []
    for run in block, lambda x: checkpoint(block, x, use_reentrant=False):
        torch.manual_seed(1)
        x.grad = None
        block.zero_grad()
        run(x * 2).square().sum().backward()
        found.append([x.grad, block[0].weight.grad, torch.rand(1)])
    assert all(map(torch.allclose, *found))


def test_a_recorded_backward_pass_depends_on_its_grad_tensors():
    x, v = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([3.0, 4.0], requires_grad=True)
    torch.autograd.backward(x * x, v, create_graph=True)
    assert v.grad is None
    assert torch.autograd.grad(x.grad.sum(), v)[0].tolist() == [2, 4]


def test_a_checkpointed_block_serves_grad_to_any_order():
    x, w = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([3.0, 4.0], requires_grad=True)
    made = w * 1  # by an op, and read by both blocks without being an argument

    def block(x):
        return x * made**2, None, x

    first, nothing, _ = checkpoint(block, x, use_reentrant=False)
    loss = (first + checkpoint(block, x=x)[0] + w).sum()
    (slope,) = torch.autograd.grad(loss, w, create_graph=True)
    assert (nothing, slope.tolist()) == (None, [13, 33])
    assert [each.tolist() for each in torch.autograd.grad(slope.sum(), [x, w])] == [[12, 16], [4, 8]]
    with pytest.raises(TypeError, match="gave a dict"):
        checkpoint(lambda x: {"y": x * 2}, x)


def test_a_count_becomes_a_float_with_a_warning_unless_that_would_change_it():
    with pytest.warns(UserWarning, match="become float32"):
        assert (torch.tensor([True, False]).double().sum() / 2).item() == 0.5
    with pytest.raises(TypeError, match="--numerics float64"):
        torch.tensor(2**24 + 1).double()


def test_out_takes_several_results_and_cuts_no_fraction():
    values, places = torch.zeros(1), torch.LongTensor()
    torch.max(torch.tensor([[1.0, 3]]), 1, out=(values, places))
    assert (values.tolist(), places.tolist()) == ([3], [1])
    with pytest.raises(TypeError, match="does not fit"):
        torch.div(values, 2, out=places)
    assert torch.ones(2, out=places).tolist() == [1, 1]


def test_apply_maps_a_python_function_over_the_elements():
    x = torch.tensor([[0.2, 0.7]])
    x.data.apply_(round)
    assert x.tolist() == [[0, 1]]


def test_a_negative_cuda_device_selects_nothing():
    with torch.cuda.device(-1), pytest.raises(RuntimeError, match="no 'cuda' device"):
        torch.cuda.device(0)


def test_distances_among_few_long_rows_are_exact():
    rows = np.random.default_rng(0).normal(size=(25, 2048)).astype(np.float32)
    expected = np.linalg.norm(rows[:, None].astype(float) - rows, axis=-1)
    np.testing.assert_allclose(torch.cdist(torch.tensor(rows), torch.tensor(rows)).numpy(), expected, rtol=1e-6)
