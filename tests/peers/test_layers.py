"""The layers against PyTorch over drawn settings, in float64: values, gradients, and which settings are refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttml
from ttml import device

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

many = settings(max_examples=120)
normal = np.random.default_rng(0).standard_normal


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def compare(name, *args, constants=(), **keywords):
    """Arrays become tensors. Floats get gradients, except for those in `constants`."""

    def run(function, convert):
        def wrapped(value):
            if not isinstance(value, np.ndarray):
                return value
            tensor = convert(value)
            if value.dtype.kind == "f":
                tensor.requires_grad = not any(value is each for each in constants)
                floats.append(tensor)
            return tensor

        floats = []
        return function(*map(wrapped, args), **{key: wrapped(value) for key, value in keywords.items()}), floats

    with device.configure(engine="numpy", numerics="float64"):
        ours = getattr(ttml, name), lambda array: ttml.Tensor(device.from_numpy(array))
        try:
            expected, twins = run(getattr(torch.nn.functional, name), torch.tensor)
        except (RuntimeError, ValueError):
            with pytest.raises(ValueError, match=name):
                run(*ours)
            return
        result, inputs = run(*ours)
        upstream = np.asarray(normal(tuple(expected.shape)))
        expected.backward(torch.tensor(upstream))
        result.backward(gradient=ours[1](upstream))
        checks = [(result, expected), *zip(inputs, twins, strict=True)]
        checks += [(x.grad, twin.grad) for x, twin in zip(inputs, twins, strict=True) if twin.requires_grad]
        for got, wanted in checks:
            np.testing.assert_allclose(got.to_numpy(), wanted.detach().numpy(), rtol=1e-8, atol=1e-10, strict=True)


@many
@given(
    st.sampled_from([(), (0,), (1,), (3,)]),
    pairs(1, 12),
    pairs(1, 4),
    pairs(1, 3),
    pairs(0, 3) | st.sampled_from(["same", "valid"]),
    pairs(1, 2),
    st.integers(1, 3),
    st.sampled_from([1, 2, 9]),
    st.integers(1, 3),
)
def test_conv2d(batch, size, kernel, stride, padding, dilation, groups, channels, filters):
    x, weight = normal((*batch, groups * channels, *size)), normal((groups * filters, channels, *kernel))
    compare("conv2d", x, weight, normal(groups * filters), stride, padding, dilation, groups)


@many
@given(pairs(1, 12), pairs(1, 5), st.none() | pairs(1, 4), pairs(0, 1), pairs(1, 2), st.booleans())
def test_max_pool2d_with_ties(size, kernel, stride, padding, dilation, ceil_mode):
    if min(size) > 1:  # otherwise a dilated window can miss the image, and PyTorch's gradient is undefined
        compare("max_pool2d", normal((2, 3, *size)).round(), kernel, stride, padding, dilation, ceil_mode)


@many
@given(pairs(1, 12), pairs(1, 5), st.none() | pairs(1, 4), pairs(0, 2), st.booleans(), st.booleans(), st.booleans())
def test_avg_pool2d(size, kernel, stride, padding, ceil_mode, include_pad, override):
    compare("avg_pool2d", normal((3, *size)), kernel, stride, padding, ceil_mode, include_pad, 5 if override else None)


@many
@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.booleans(), st.booleans())
def test_batch_norm(shape, training, affine):
    mean, variance = normal(shape[1]), normal(shape[1]) ** 2
    parameters = (normal(shape[1]), normal(shape[1])) if affine else (None, None)
    compare("batch_norm", normal(shape), mean, variance, *parameters, training, 0.3, constants=(mean, variance))


@many
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 3), st.booleans())
def test_layer_norm_and_rms_norm(shape, axes, affine):
    last = tuple(shape[-axes:])
    compare("layer_norm", normal(shape), last, *([normal(last), normal(last)] if affine else []))
    compare("rms_norm", normal(shape), last, normal(last) if affine else None, 1e-3)


@many
@given(
    st.sampled_from([(), (2,), (2, 3)]),
    st.sampled_from([(1, 1), (2, 2), (4, 2), (3, 1)]),
    st.sampled_from([1, 5, 70, 150]),
    st.sampled_from([1, 5, 70, 150]),
    st.sampled_from(["none", "causal", "boolean", "additive", "additive by key"]),
)
def test_attention(batch, heads, queries, keys, masking):
    masks = {
        "boolean": normal((*batch, 1, queries, keys)) > 0,
        "additive": normal((heads[0], queries, keys)),
        "additive by key": normal((1, keys)),
    }
    compare(
        "scaled_dot_product_attention",
        normal((*batch, heads[0], queries, 4)),
        normal((*batch, heads[1], keys, 4)),
        normal((*batch, heads[1], keys, 3)),
        masks.get(masking),
        is_causal=masking == "causal",
        enable_gqa=True,
    )


@many
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([-100, 0]),
    st.sampled_from(["none", "mean", "sum"]),
    st.sampled_from([0.0, 0.2]),
)
def test_class_losses(shape, weighted, ignore_index, reduction, smoothing):
    classes = shape[len(shape) > 1]
    rows = shape[:1] + shape[2:] if len(shape) > 1 else []
    targets = np.asarray(np.random.default_rng(0).integers(classes, size=rows))
    weight = 0.5 + normal(classes) ** 2 if weighted else None
    common = {"weight": weight, "reduction": reduction, "constants": (weight,)}
    compare("cross_entropy", normal(shape), normal(shape) ** 2, label_smoothing=smoothing, **common)
    compare("nll_loss", normal(shape), targets, ignore_index=ignore_index, **common)
    if (targets != ignore_index).any():  # a mean of nothing is NaN in both, but then so is PyTorch's gradient
        compare("cross_entropy", normal(shape), targets, ignore_index=ignore_index, label_smoothing=smoothing, **common)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_binary_losses(reduction, rng):
    weight, pos_weight, target = rng.random((4, 1)), rng.random(5), rng.random((4, 5))
    common = {"weight": weight, "reduction": reduction, "constants": (weight, pos_weight)}
    compare("binary_cross_entropy", rng.random((4, 5)), target, **common)
    compare("binary_cross_entropy_with_logits", 30 * normal((4, 5)), target, pos_weight=pos_weight, **common)


@pytest.mark.parametrize(("times", "batch", "labels"), [(12, 3, 4), (1, 1, 1), (5, 2, 0), (60, 40, 20)])
def test_ctc_loss_is_right_once_it_is_replayed(engine, rng, times, batch, labels):
    for _ in range(4):
        scores = rng.normal(size=(times, batch, 6)).astype(np.float32)
        sizes = np.append(labels, rng.integers(0, labels + 1, batch - 1))
        labelled = rng.integers(1, 6, (batch, labels)), rng.integers(times // 2 + 1, times + 1, batch), sizes
        ours, theirs = ttml.tensor(scores, requires_grad=True), torch.tensor(scores, requires_grad=True)
        loss = ttml.ctc_loss(ours.log_softmax(-1), *labelled, zero_infinity=True)
        expected = torch.nn.functional.ctc_loss(
            theirs.log_softmax(-1), *map(torch.tensor, labelled), zero_infinity=True
        )
        loss.backward()
        expected.backward()
        assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-5)
