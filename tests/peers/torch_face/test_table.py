"""`ttml.torch` beside PyTorch, row by row."""

import inspect

import numpy as np
import pytest
import safetensors.torch
import torch as pytorch

import ttml.torch
from tests.peers.torch_face.table import CALLS, LAYERS

LIBRARIES = ttml.torch, pytorch
ABSTRACT = {"Module", "RNNBase", "RNNCellBase"}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def evaluate(source, library, **names):
    return eval(source, {"np": np, "torch": library, "nn": library.nn, "F": library.nn.functional, **names})


def flattened(result):
    return [leaf for each in result for leaf in flattened(each)] if isinstance(result, tuple | list) else [result]


def observe(source, row, library, layer=None):
    """The outputs, and then the gradients of the inputs and parameters under a random upstream gradient."""
    rng = np.random.default_rng(0)
    inputs = [library.tensor(make(rng)) for make in row.inputs]
    leaves = [
        each.requires_grad_() for n, each in enumerate(inputs) if each.is_floating_point() and n not in row.constants
    ]
    outputs = flattened(evaluate(source, library, layer=layer, inputs=inputs, **dict(zip("xyz", inputs, strict=False))))
    recorded = [each for each in outputs if getattr(each, "requires_grad", False)]
    if layer is not None:
        layer.zero_grad()
        leaves += layer.parameters()
    if recorded:
        sum((each * library.tensor(np.float32(rng.normal(size=each.shape)))).sum() for each in recorded).backward()
    return outputs + [library.zeros_like(each) if each.grad is None else each.grad for each in leaves]


def assert_same(ours, theirs, tolerance):
    for mine, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, pytorch.Tensor):
            mine, expected = mine.numpy(), expected.detach().numpy()
            assert (mine.shape, mine.dtype.kind) == (expected.shape, expected.dtype.kind)
            np.testing.assert_allclose(mine, expected, rtol=tolerance, atol=tolerance)
        else:
            assert mine == expected


def arguments(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def layer_names():
    classes = inspect.getmembers(ttml.torch.nn, inspect.isclass)
    return [name for name, each in classes if issubclass(each, ttml.torch.nn.Module) and name not in ABSTRACT]


@pytest.mark.parametrize("name", layer_names())
def test_a_layer_is_in_the_table_and_has_pytorchs_signature(name):
    assert any(row.source.startswith(f"nn.{name}(") for row in LAYERS)
    ours, theirs = (arguments(getattr(library.nn, name)) for library in LIBRARIES)
    if [each[0] for each in theirs] != ["args", "kwargs"]:  # which PyTorch spells out only in its docs
        named = [[(*each[:2], getattr(each[2], "__name__", each[2])) for each in side] for side in (ours, theirs)]
        assert named[0] == named[1]


@pytest.mark.parametrize("row", LAYERS, ids=str)
def test_a_layer_starts_as_pytorchs_does(row):
    for library in LIBRARIES:
        library.manual_seed(0)
    ours, theirs = ([evaluate(row.source, library) for _ in range(8)] for library in LIBRARIES)
    assert [name for name, _ in ours[0].named_parameters()] == [name for name, _ in theirs[0].named_parameters()]
    assert list(ours[0].state_dict()) == list(theirs[0].state_dict())
    for key in theirs[0].state_dict():
        mine, expected = (np.stack([each.state_dict()[key].numpy() for each in side]) for side in (ours, theirs))
        assert mine.shape == expected.shape
        error = 5 * expected.std() / np.sqrt(expected.size)  # zero for a constant
        assert abs(mine.mean() - expected.mean()) <= 1.5 * error + 1e-6, key
        assert abs(mine.std() - expected.std()) <= error + 1e-6, key


@pytest.mark.parametrize("row", LAYERS, ids=str)
def test_a_layer_computes_what_pytorchs_does(row, tmp_path):
    for library in LIBRARIES:
        library.manual_seed(0)
    ours, theirs = (evaluate(row.source, library) for library in LIBRARIES)
    with pytorch.no_grad():
        for each in theirs.parameters():
            each += 0.1 * pytorch.randn_like(each)
    safetensors.torch.save_file({key: each.clone() for key, each in theirs.state_dict().items()}, tmp_path / "theirs")
    ours.load_state_dict(ttml.torch.load(tmp_path / "theirs"))

    for training in True, True, False:
        mine = observe(row.call, row, ttml.torch, ours.train(training))
        expected = observe(row.call, row, pytorch, theirs.train(training))
        if training and row.random:
            assert_same(*([side[0].mean(), side[0].std()] for side in (mine, expected)), 0.03)
        else:
            assert_same(mine, expected, row.tolerance)

    ttml.torch.save(ours.state_dict(), tmp_path / "ours")
    returned = evaluate(row.source, pytorch)
    returned.load_state_dict(safetensors.torch.load_file(tmp_path / "ours"))
    assert_same(*(side.state_dict().values() for side in (returned, theirs)), row.tolerance)


@pytest.mark.parametrize("row", CALLS, ids=str)
def test_a_function_computes_what_pytorchs_does(row):
    assert_same(*(observe(row.source, row, library) for library in LIBRARIES), row.tolerance)
