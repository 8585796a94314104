"""Tensor's operators, methods, in-place forms and Python habits."""

import inspect
import operator

import ml_dtypes
import numpy as np
import pytest

import ttml
from ttml import device
from ttml.autograd.methods import TensorMethods

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "lt", "le", "gt", "ge", "eq", "ne", "matmul"])
def test_operators_are_numpys_with_a_tensor_on_either_side(name):
    op, dtype = getattr(operator, f"__{name}__"), np.int32 if name in BITWISE else np.float32
    a, b = np.array([[7, 2], [3, 5]], dtype), np.array([[2, 3], [3, 1]], dtype)
    for left, right in (ttml.tensor(a), ttml.tensor(b)), (a, ttml.tensor(b)), (ttml.tensor(a), b):
        np.testing.assert_allclose(op(left, right).numpy(), op(a, b), rtol=1e-6)


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE])
def test_augmented_assignment_changes_the_tensor_itself(name):
    op, array = getattr(operator, f"__i{name}__"), np.array([7, 2], np.int32 if name in BITWISE else np.float32)
    x = ttml.tensor(array)
    assert op(x, 3) is x
    np.testing.assert_allclose(x.numpy(), op(array, 3), rtol=1e-6)


def test_each_method_is_the_flat_function_of_its_name():
    shared = {
        name for name in vars(TensorMethods) if inspect.isfunction(vars(ttml).get(name)) and not name.startswith("_")
    }
    assert len(shared) > 80
    # Once ttml.torch is imported, some methods are wrapped or replaced to take PyTorch's further arguments.
    methods = {name: inspect.unwrap(getattr(ttml.Tensor, name)) for name in shared}
    own = {name: method for name, method in methods.items() if not method.__module__.startswith("ttml.torch")}
    assert {name for name in own if own[name] is not inspect.unwrap(getattr(ttml, name))} == {"where"}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(
            (name, ())
            for name in ("neg", "abs", "exp", "log", "sqrt", "relu", "sigmoid", "tanh", "sign", "tril", "triu")
        ),
        *((name, (3,)) for name in ("add", "sub", "mul", "div", "pow", "clamp")),
        ("masked_fill", ([True, False], 9)),
        *((name, ([2.0, 3.0], [4.0, 0.5])) for name in ("addcmul", "addcdiv", "lerp")),
        ("scatter", (1, [[1]], 9)),
        ("scatter_add", (1, [[0, 0]], [[1.0, 2.0]])),
    ],
)
def test_in_place_methods(name, args):
    x = ttml.tensor([[1.0, 2.0], [4.0, 5.0]])
    expected = getattr(ttml, name)(x, *args).tolist()
    assert getattr(x, f"{name}_")(*args) is x
    assert x.tolist() == expected


def test_filling_in_place_keeps_shape_and_dtype():
    x = ttml.ones(40, 50, dtype=ttml.bfloat16)
    assert (x.zero_().amax().item(), x.fill_(3).amin().item(), x.copy_(ttml.arange(50))[7, 9].item()) == (0, 3, 9)
    assert 2 <= x.uniform_(2, 3).amin().item() < x.amax().item() < 3
    assert x.normal_(0, 5).std().item() == pytest.approx(5, rel=0.1)
    assert (x.shape, x.dtype) == ((40, 50), ttml.bfloat16)
    assert (x.new_zeros(2).tolist(), x.new_ones((1,)).tolist(), x.new_ones(1).dtype) == ([0, 0], [1], ttml.bfloat16)


def test_a_hand_written_update_loop_trains(engine, rng):
    x, truth = ttml.tensor(rng.standard_normal((64, 3))), [1.0, -2.0, 0.5]
    target, parameters = x @ truth + 3, [ttml.zeros(3, requires_grad=True), ttml.zeros((), requires_grad=True)]
    for _ in range(100):
        ((x @ parameters[0] + parameters[1] - target) ** 2).mean().backward()
        with ttml.no_grad():
            for p in parameters:
                p -= 0.1 * p.grad
                p.grad.zero_()
    assert [*parameters[0].tolist(), float(parameters[1])] == pytest.approx([*truth, 3], abs=1e-3)


def test_a_write_to_a_slice_reaches_its_tensor():
    x = ttml.zeros(2, 3)
    x[0][1] = 5
    x[1] += 1
    x[:, 2].mul_(4)
    assert x.tolist() == [[0, 5, 0], [1, 1, 4]]


def test_gradients_flow_through_writes_to_slices():
    w = ttml.tensor([1.0, 2.0], requires_grad=True)
    y = w * 3
    y[0] *= w[1]
    y.backward()
    assert (y.tolist(), w.grad.tolist()) == ([6, 6], [6, 6])


@pytest.mark.parametrize(
    ("change", "error", "pattern"),
    [
        (lambda x: x[0].add_(ttml.ones(2, 2, dtype=ttml.int32)), ValueError, "does not fit in place"),
        (lambda x: x[0].div_(2), TypeError, "does not fit in place"),
        (lambda x: x.to(ttml.uint8).sub_(5), OverflowError, "-4.0 does not fit UINT8"),
    ],
)
def test_a_refused_write_changes_nothing(change, error, pattern):
    x = ttml.ones(2, 2, dtype=ttml.int32)
    with pytest.raises(error, match=pattern):
        change(x)
    assert x.tolist() == [[1, 1], [1, 1]]


def test_a_parameters_slice_changes_only_under_no_grad():
    p = ttml.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="no_grad"):
        p[:1].zero_()
    with ttml.no_grad():
        p[1] = 4
    assert (p.tolist(), p.is_leaf, p.requires_grad) == ([1, 4], True, True)


def test_cat_can_start_from_an_empty_list():
    x = ttml.ones(2, 3, requires_grad=True)
    joined = ttml.cat([ttml.tensor([]), x, x * 2])
    joined.backward()
    assert (joined.shape, x.grad.tolist()) == ((4, 3), [[3] * 3] * 2)


def test_sizes_may_be_arrays_or_tensors():
    x, count = ttml.zeros(np.array([2, 3])), ttml.tensor(2)
    assert [part.shape for part in x.permute(np.array([1, 0])).split(np.array([1, 2]))] == [(1, 2), (2, 2)]
    assert (x.view(count, -1).shape, x.view(count.add_(1), -1).shape) == ((2, 3), (3, 2))


def test_conversions():
    x, one = ttml.tensor([[1, 2, 3], [4, 5, 6]]), ttml.tensor([2.5], requires_grad=True)
    assert (len(x), x.ndim, x.dim(), x.numel(), x.size(), x.size(-1)) == (2, 2, 2, 6, (2, 3), 3)
    assert (float(one), int(one), bool(one), f"{one:.2f}", "abc"[x[0, 0]]) == (2.5, 2, True, "2.50", "b")
    assert [row.tolist() for row in x] == np.asarray(x).tolist() == x.T.t().tolist() == x.mT.T.tolist()
    assert np.asarray(x, float).dtype == float
    assert ttml.tensor([one[0], one[0]]).tolist() == [2.5, 2.5]
    assert {x: 1, one: 2}[one] == 2
    assert (5 in x, 7 in x) == (True, False)
    assert x != None  # noqa: E711


@pytest.mark.parametrize(
    ("misuse", "error", "pattern"),
    [
        (lambda x: bool(x > 0), ValueError, r"shape \(2,\) is ambiguous; use any\(\) or all\(\)"),
        (float, ValueError, "2 elements"),
        (lambda x: len(x[0]), TypeError, "no length"),
        (lambda x: range(x[0]), TypeError, "integer tensor"),
        (lambda x: ttml.to(x, "cuda"), TypeError, "'cuda' is not a dtype"),
        (lambda x: x.sum(dtype="f"), TypeError, "not a dtype"),
        (lambda x: x.mean(dtype=ttml.int32), TypeError, "not a float"),
        (lambda x: (x.requires_grad_() * 2).backward(gradient=np.ones(2)), TypeError, "gradient is a ndarray"),
        (lambda x: x + None, TypeError, "add: an operand is a NoneType"),
    ],
)
def test_misuse_is_explained(misuse, error, pattern):
    with pytest.raises(error, match=pattern):
        misuse(ttml.ones(2))


def test_repr():
    assert repr(ttml.tensor([1.5, 2], requires_grad=True)) == "tensor([1.5, 2. ], requires_grad=True)"
    assert repr(ttml.tensor([True])) == "tensor([ True], dtype=ttml.bool)"
    assert repr(ttml.zeros(2000, dtype=ttml.bfloat16)).endswith("0., 0.], shape=(2000,), dtype=ttml.bfloat16)")
    with device.dry_run():
        assert repr(ttml.ones(2) * 2) == "tensor(..., shape=(2,))"


def test_subpackages_and_rare_names_are_found_on_first_use():
    assert ttml.datasets.__name__ == "ttml.datasets"
    assert all(hasattr(ttml, name) for name in ("Mesh", "compare", "manual_seed", "track_dram_footprint"))
    assert "trainers" in dir(ttml)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = ttml.nothing


def test_random_orders_follow_the_seed_and_repeat_nothing():
    def draws(seed):
        ttml.manual_seed(seed)
        return ttml.randperm(33).tolist(), ttml.arange(34).multinomial(33).tolist()

    order, picks = draws(1)
    assert (sorted(order), sorted(picks)) == (list(range(33)), list(range(1, 34)))
    assert draws(1) == (order, picks) != draws(2)


def test_nan_to_num_uses_each_dtypes_own_extremes(engine):
    for dtype, greatest in (ttml.float32, np.finfo(np.float32).max), (ttml.bfloat16, ml_dtypes.finfo("bfloat16").max):
        assert ttml.tensor([np.inf, -np.inf, np.nan], dtype).nan_to_num().tolist() == [greatest, -greatest, 0]


def test_a_float_tensor_of_many_elements_is_true():
    assert ttml.zeros(2)  # as tt-train's `if bias:` expects
    assert not ttml.zeros(1)
