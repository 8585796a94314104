from contextlib import contextmanager

import numpy as np
import pytest

import ttml
from tests.models.small import llama, train
from ttml.models import EmbeddingPlacement, WeightTyingType
from ttml.optimizers import create_optimizer


@contextmanager
def two_chips():
    ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "tp")))
    try:
        yield
    finally:
        ttml.close_device_mesh()


@pytest.mark.parametrize(
    "options",
    [{"weight_tying": WeightTyingType.Enabled}, *({"embedding_placement": each} for each in EmbeddingPlacement)],
)
def test_tensor_parallel_training_with_clipping_matches_one_chip(options):
    def losses(use_tp):
        model = llama(vocab_size=22, attention_bias=True, use_tp=use_tp, **options).to(ttml.float32)
        return train(model, create_optimizer({"type": "SGD", "lr": 0.5}, model.parameters()), range(4))

    expected = losses(False)
    with two_chips():
        np.testing.assert_allclose(losses(True), expected, atol=1e-4)


def test_what_cannot_be_split_is_refused():
    with two_chips():
        with pytest.raises(ValueError, match="1 key and value heads do not divide over the 2 chips"):
            llama(vocab_size=22, num_key_value_heads=1, use_tp=True)
        model = llama(vocab_size=22, use_tp=True)
        with pytest.raises(ValueError, match="split over the mesh"):
            train(model, create_optimizer({"type": "Muon"}, model.parameters()), [0])


def test_lora_on_parallel_layers_trains_and_merges_as_on_one_chip():
    def losses(use_tp):
        model = llama(vocab_size=22, attention_bias=True, use_tp=use_tp).to(ttml.float32)
        adapted = ttml.modules.LoraModel(model, ttml.modules.LoraConfig(rank=3, target_modules=["."]))
        before = train(adapted, create_optimizer({"type": "SGD", "lr": 0.05}, adapted.parameters()), range(4))
        merged = adapted.merge()
        return [*before, *train(merged, create_optimizer({"type": "SGD", "lr": 0.5}, merged.parameters()), range(2))]

    expected = losses(False)
    with two_chips():
        np.testing.assert_allclose(losses(True), expected, atol=1e-4)
