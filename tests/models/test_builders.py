import numpy as np
import pytest

import ttml
from tests.models.small import ids, tokens, values
from ttml.models import WeightTyingType, gpt2, linear_regression, llama, mlp, nanogpt


def sized(config):
    config.num_blocks, config.num_heads, config.embedding_dim = 1, 6, 96
    config.vocab_size, config.max_sequence_length, config.dropout_prob = 64, 32, 0.1
    return config


def test_the_gpt2_builder_makes_a_nanogpt():
    config = sized(gpt2.GPT2TransformerConfig())
    config.positional_embedding_type = gpt2.PositionalEmbeddingType.Fixed
    expected = nanogpt.NanoGPTConfig(64, 32, 96, 1, 6, 0.1, positional_embedding_type="fixed")
    assert gpt2.create_gpt2_model(config).config == expected
    with pytest.raises(AttributeError, match="num_block"):
        config.num_block = 2


def test_the_llama_builder_ties_by_default():
    config = llama.create_llama_model(sized(llama.CppLlamaConfig())).config
    dropouts = {"attention_dropout": 0.1, "mlp_dropout": 0.1}
    assert config == llama.LlamaConfig(96, None, 1, 6, 3, 64, 32, weight_tying=WeightTyingType.Enabled, **dropouts)
    assert llama.create_llama_model(config).config is config


def test_the_cpp_llama_has_its_own_names_and_keeps_its_padding():
    config = sized(llama.CppLlamaConfig())
    config.vocab_size, config.scaling_factor, config.original_context_length = 40, 8.0, 16
    model = llama.create_cpp_llama_model(config)
    plain = {name.replace("Llama/", "llama/") for name in llama.create_llama_model(config).parameters()}
    assert set(model.parameters()) == {name.replace("blocks/", "llama_block_") for name in plain}
    assert model.config.rope_scaling == llama.LlamaRopeScalingConfig(8.0, original_context_length=16)
    assert model(ids(tokens())).shape[-1] == 64


def test_the_mlp_has_relu_between_its_layers(rng):
    model = mlp.create_mlp_model(mlp.MultiLayerPerceptronParameters.create(5, [7, 6], 3)).to(ttml.float32)
    assert set(model.parameters()) == {f"mlp/layer_{n}/{part}" for n in range(3) for part in ("weight", "bias")}
    x = expected = rng.normal(size=(4, 1, 1, 5)).astype(np.float32)
    weights = values(model)
    for number in range(3):
        expected = np.maximum(expected, 0) if number else expected
        expected = expected @ weights[f"layer_{number}.weight"][0, 0].T + weights[f"layer_{number}.bias"]
    np.testing.assert_allclose(model(ttml.tensor(x)).to_numpy(), expected, atol=1e-6)


def test_linear_regression_draws_from_numpys_global_generator():
    np.random.seed(3)
    parameters = linear_regression.create_linear_regression_model(16, 2).parameters()
    assert list(parameters) == ["LinearRegression/weight", "LinearRegression/bias"]
    expected = np.random.RandomState(3).uniform(-0.25, 0.25, (1, 1, 2, 16))
    np.testing.assert_allclose(parameters["LinearRegression/weight"].to_numpy(), expected, rtol=2**-8)
    narrow = linear_regression.LinearRegression(16, bias=False, init_scale=2**-10)
    assert narrow.bias is None and 0 < abs(narrow.weight.tensor.to_numpy()).max() <= 2**-10
