from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import ttml
from tests.models.small import gradients, ids, llama, loss_of, tokens, train
from ttml.models import EmbeddingPlacement, LlamaConfig, WeightTyingType
from ttml.optimizers import create_optimizer
from ttml.parallel import TPStrategy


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


@pytest.mark.parametrize(
    "loss_function",
    [
        ttml.ops.loss.cross_entropy_loss,
        lambda logits, targets: ttml.cross_entropy(logits.reshape(24, 16), targets.flatten()),
        partial(ttml.ops.distributed.vocab_parallel_cross_entropy_loss, cluster_axis=1),
    ],
)
def test_each_chip_has_a_run_of_the_logits_whose_padding_changes_nothing(loss_function):
    def build(use_tp):
        return llama(tile_aligned=True, hidden_size=32, max_position_embeddings=32, use_tp=use_tp).to(ttml.float32)

    whole, batch = build(False), tokens(length=13)
    expected, text = loss_of(whole), list(ttml.generation.generate_ids(whole, [1, 2], 5, temperature=0))
    expected.backward()
    with two_chips():
        split = build(True)
        logits = split(ids(batch[:, :-1]))
        assert logits.shape == (2, 1, 12, 16) and ttml.Sharding.from_tensor(logits).gather(logits).shape[-1] == 32
        loss = loss_function(logits, ttml.tensor(batch[:, 1:]))
        loss.backward()
        assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
        for name, weight in split.named_parameters():
            found = ttml.Sharding.from_tensor(weight).gather(weight.grad)
            np.testing.assert_allclose(found, gradients(whole)[name], atol=1e-5, err_msg=name)
        assert list(ttml.generation.generate_ids(split, [1, 2], 5, temperature=0)) == text


def test_what_cannot_be_split_is_refused():
    with two_chips():
        with pytest.raises(ValueError, match="1 key and value heads do not divide over the 2 chips"):
            llama(vocab_size=22, num_key_value_heads=1, use_tp=True)
        with pytest.raises(ValueError, match="each has the whole vocabulary"):
            ttml.ops.distributed.vocab_parallel_cross_entropy_loss(llama()(ids(tokens())), ttml.tensor(tokens()), "tp")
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


def test_a_strategy_stands_for_use_tp():
    for use_tp in False, True:
        config = LlamaConfig(tp_strategy=TPStrategy.from_flags(use_tp))
        assert replace(config, vocab_size=8) == LlamaConfig(vocab_size=8, use_tp=use_tp)
    with pytest.raises(ValueError, match="no sequence parallelism"):
        LlamaConfig(tp_strategy=TPStrategy.from_flags(True, enable_sp=True))
    with pytest.raises(ValueError, match="enable_sp needs enable_tp"):
        TPStrategy.from_flags(False, enable_sp=True)


def test_a_config_file_can_place_the_token_table():
    sizes = {"model_type": "llama", "num_blocks": 1, "embedding_placement": "Feature"}
    model = ttml.common.model_factory.TransformerModelFactory({"transformer_config": sizes}).create_model()
    assert model.config.embedding_placement is ttml.models.EmbeddingPlacement.FeatureParallel
