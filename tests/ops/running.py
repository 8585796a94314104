"""Runs a call of the op table in ttml, in its NumPy reference and in PyTorch."""

import warnings

import ml_dtypes
import numpy as np

import ttml
from tests.ops.table import TABLE

QUANTILES = np.linspace(0.02, 0.98, 13)
TOLERANCES = {ttml.float32: 2e-5, ttml.bfloat16: 2**-6}  # of each value, and of its array's scale


def several(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def held_as(dtype, arrays):
    """The arrays with their floats rounded to `dtype`, so that the reference sees what the op sees."""
    real = ml_dtypes.bfloat16 if dtype is ttml.bfloat16 else np.float32
    return [array.astype(real).astype(float) if array.dtype.kind == "f" else array for array in arrays]


def reference(row, call, arrays):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(each) for each in several(call.bind(row.reference, arrays)())]


def tensors(call, arrays, dtype=ttml.float32, layout=ttml.Layout.TILE):
    return [
        ttml.tensor(array, dtype if array.dtype.kind == "f" else None, requires_grad=each.grad, layout=layout)
        for each, array in zip(call.inputs, arrays, strict=True)
    ]


def torch_tensors(torch, call, arrays, dtype):
    kinds = {"f": dtype, "b": torch.bool}
    return [
        torch.tensor(array, dtype=kinds.get(array.dtype.kind, torch.int64), requires_grad=each.grad)
        for each, array in zip(call.inputs, arrays, strict=True)
    ]


def upstream(results):
    """A random gradient for each result, which bfloat16 holds exactly. All ones would say little about softmax."""
    rng = np.random.default_rng(1)
    return [np.asarray(rng.integers(-128, 128, tuple(each.shape)) / 64) for each in results]


def directions(gradients):
    """A random weight for each element of each gradient."""
    rng = np.random.default_rng(2)
    return [np.asarray(rng.integers(-128, 128, tuple(each.shape)) / 64) for each in gradients]


def differentiable():
    return [row for row in TABLE if not row.random and any(x.grad for call in row.samples for x in call.inputs)]


def second_order(row, call, inputs, library=ttml):
    """The derivatives of the gradients, weighted by `directions`: by each input, then by each upstream gradient."""
    results = several(call.bind(row.op if library is ttml else row.counterpart(library), inputs)())
    pairs = [pair for pair in zip(results, upstream(results), strict=True) if pair[0].requires_grad]
    if not pairs:
        return []
    sources = [each for each in inputs if each.requires_grad]
    starts = [library.tensor(weights, dtype=result.dtype, requires_grad=True) for result, weights in pairs]
    grads = library.autograd.grad(
        [result for result, _ in pairs], sources, starts, create_graph=True, allow_unused=True
    )
    grads = [library.zeros_like(source) if grad is None else grad for grad, source in zip(grads, sources, strict=True)]
    total = sum((g * library.tensor(w, dtype=g.dtype)).sum() for g, w in zip(grads, directions(grads), strict=True))
    if not total.requires_grad:
        return [library.zeros_like(each) for each in (*sources, *starts)]
    return library.autograd.grad(total, [*sources, *starts], materialize_grads=True)


def run(row, call, inputs, step=0.0):
    """The op's results, and the gradient of each input that asks for one. `step` moves the upstream gradients."""
    results = several(call.bind(row.op, inputs)())
    pairs = [pair for pair in zip(results, upstream(results), strict=True) if pair[0].requires_grad]
    for (result, weights), move in zip(pairs, directions([result for result, _ in pairs]), strict=True):
        result.backward(True, gradient=ttml.tensor(weights + step * move, result.dtype))
    if not any(result.requires_grad for result in results):
        return results, []
    return results, [each.grad for each in inputs if each.requires_grad]


def assert_close(actual, expected, tolerance, random=False):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if random and actual.size:
        actual, expected = (np.quantile(each.astype(float), QUANTILES) for each in (actual, expected))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=0.02 * np.ptp(expected))
    elif expected.dtype.kind == "f":
        finite = abs(expected[np.isfinite(expected)])
        scale = max(np.median(finite) if finite.size else 0, 0.05)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected)
