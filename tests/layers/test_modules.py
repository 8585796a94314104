import numpy as np
import pytest

import ttml
from tests.ops.table import images, layers
from ttml import modules as nn


def test_a_stack_of_image_layers_matches_the_references(engine, rng):
    conv, norm = nn.Conv2d(4, 6, (3, 2), (1, 2), 1, (2, 1), groups=2), nn.BatchNorm2d(6, eps=0.1)
    pools = nn.MaxPool2d(2, 1, 1, 2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, True, False)
    model = nn.Sequential(conv, norm, nn.ReLU(), *pools, nn.Flatten()).to(ttml.float32)
    x = rng.normal(size=(2, 4, 9, 8))
    y = images.conv2d(x, conv.weight.tensor.to_numpy(), conv.bias.tensor.to_numpy(), (1, 2), 1, (2, 1), 2)
    y = np.maximum(images.batch_norm(y, None, None, training=True, eps=0.1), 0)
    y = images.avg_pool2d(images.max_pool2d(y, 2, 1, 1, 2, True), 3, 2, 1, True, False)
    np.testing.assert_allclose(model(ttml.tensor(x)).to_numpy(), y.reshape(2, -1), atol=1e-5)
    assert sorted(model.state_dict()) == [
        *("0.bias", "0.weight"),
        *("1.bias", "1.running_mean", "1.running_var", "1.weight"),
    ]


def test_a_stack_of_vector_layers_has_the_right_gradients(rng):
    middle = nn.LayerNorm(6), nn.GELU(), nn.Dropout(0.2), nn.RMSNorm((3, 6)), nn.SiLU()
    model = nn.Sequential(nn.LinearLayer(4, 6), *middle, nn.LinearLayer(6, 2))
    x = ttml.tensor(rng.normal(size=(5, 3, 4)), requires_grad=True)
    assert model(x).shape == (5, 3, 2)
    assert model[:2](x).shape == (5, 3, 6)
    assert ttml.autograd.gradcheck(model, [x], probes=8)


@pytest.mark.parametrize("affine", [True, False])
def test_norms_start_plain(rng, affine):
    x = rng.normal(size=(2, 3, 5))
    for module, reference in (nn.LayerNorm, layers.layer_norm), (nn.RMSNorm, layers.rms_norm):
        norm = module((3, 5), 0.5, affine)
        np.testing.assert_allclose(norm(ttml.tensor(x)).to_numpy(), reference(x, (3, 5), eps=0.5), atol=1e-6)
        assert bool(norm.parameters()) is affine


def test_dropout_follows_the_run_mode():
    model, x = nn.Sequential(nn.Dropout(1.0)), ttml.ones(4)
    assert not model(x).to_numpy().any()
    model.eval()
    assert model(x) is x


def test_batch_norm_remembers_in_training_and_recalls_in_evaluation(engine, rng):
    norm, x = nn.BatchNorm2d(3, momentum=0.25), rng.normal(2, 3, size=(4, 3, 2, 2))
    norm(ttml.tensor(x))
    norm(ttml.tensor(x[:0]))
    norm.eval()
    y = norm(ttml.tensor(x))
    mean, variance = 0.25 * x.mean((0, 2, 3)), 0.75 + 0.25 * x.var((0, 2, 3), ddof=1)
    np.testing.assert_allclose([each.to_numpy() for each in norm.buffers()], [mean, variance], rtol=1e-5)
    np.testing.assert_allclose(y.to_numpy(), images.batch_norm(x, mean, variance), atol=1e-5)


def test_running_statistics_lose_no_small_update_in_a_bfloat16_model():
    norm = nn.BatchNorm2d(1, momentum=0.001).to(ttml.bfloat16)
    for _ in range(100):
        norm(ttml.zeros(2, 1, 1, 1, dtype=ttml.bfloat16))
    assert norm.running_var.tensor.item() == pytest.approx(0.999**100, rel=1e-4)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2"),
        (lambda: nn.Conv2d(3, 4, 0), "kernel_size is 0"),
        (lambda: nn.Dropout(2), "between 0 and 1"),
        (lambda: nn.BatchNorm2d(3, momentum=None), "momentum is None"),
        (lambda: nn.BatchNorm2d(3)(ttml.ones(3, 3, 3)), r"not \[N, C, H, W\]"),
    ],
)
def test_bad_settings_are_refused(action, message):
    with pytest.raises(ValueError, match=message):
        action()
