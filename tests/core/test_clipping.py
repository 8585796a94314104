import numpy as np
import pytest

import ttml
from ttml.core import clip_grad_norm

SHAPES = [(), (5,), (3, 1), (2, 1, 33, 7), (0, 2)]


def with_gradients(grads, dtype=ttml.float32):
    tensors = {str(n): ttml.zeros(grad.shape, dtype=dtype, requires_grad=True) for n, grad in enumerate(grads)}
    for tensor, grad in zip(tensors.values(), grads, strict=True):
        tensor.grad = ttml.tensor(grad)
    return tensors


@pytest.mark.parametrize("order", [1, 2, 3.5, np.inf])
def test_gradients_are_scaled_together(engine, rng, order):
    grads = [rng.normal(size=shape) for shape in SHAPES]
    norm = np.linalg.norm(np.concatenate([grad.ravel() for grad in grads]), order)
    for max_norm in 0.5, 1e4:
        tensors = with_gradients(grads)
        given = tensors | {"shared": tensors["1"], "unused": ttml.ones(2)}
        found = clip_grad_norm(given, max_norm, order)
        assert found.shape == (1, 1, 1, 1) and found.item() == pytest.approx(norm, rel=1e-5)
        for tensor, grad in zip(tensors.values(), grads, strict=True):
            np.testing.assert_allclose(tensor.grad.to_numpy(), grad * min(1, max_norm / norm), rtol=1e-5)


def test_bfloat16_gradients_are_measured_in_float32():
    tensors = with_gradients([np.ones((257, 257))], ttml.bfloat16)
    assert clip_grad_norm(tensors, 1).item() == 257 and tensors["0"].grad.dtype is ttml.bfloat16


def test_no_gradients_have_norm_zero():
    assert clip_grad_norm({}, 1).item() == 0


def test_mistakes():
    tensors = with_gradients([np.array([np.inf, 2])])
    with pytest.raises(RuntimeError, match="norm is inf"):
        clip_grad_norm(tensors, 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="max_norm -1"):
        clip_grad_norm(tensors, -1)
    assert tensors["0"].grad.to_numpy()[1] == 2


def test_tensors_like_another():
    x = ttml.tensor([[2.0, 3.0]], dtype=ttml.bfloat16)
    made = [
        ttml.core.zeros_like(x.get_value()),
        ttml.core.ones_like(x.get_value()),
        ttml.core.empty_like(x).get_value(),
    ]
    assert [(each.dtype, each.to_numpy().tolist()) for each in made] == [(x.dtype, [[v, v]]) for v in (0, 1, 0)]
