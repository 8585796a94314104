"""ttml's own models at the workloads' sizes."""

import ttml
from benchmarks.workloads import LORA_ALPHA, Transformer
from ttml import Tensor, modules
from ttml.models import WeightTyingType, llama, mlp, nanogpt


def gpt(size: Transformer) -> modules.AbstractModuleBase:
    config = nanogpt.NanoGPTConfig(
        vocab_size=size.vocabulary,
        block_size=size.context,
        n_embd=size.width,
        n_layer=size.blocks,
        n_head=size.heads,
        dropout=size.dropout,
        bias=size.norm_shifts,
        weight_tying=WeightTyingType.Enabled,
        linear_bias=size.linear_biases,
        gelu_variant=ttml.device.GeluVariant.Tanh if size.tanh_gelu else ttml.device.GeluVariant.Accurate,
    )
    model = nanogpt.NanoGPT(config)
    if size.lora_rank:
        adapters = modules.LoraConfig(size.lora_rank, LORA_ALPHA, target_modules=["qkv_linear", "out_linear"])
        modules.LoraModel(model, adapters)  # adapts the model in place
    return model


def small_llama(size: Transformer) -> modules.AbstractModuleBase:
    config = llama.LlamaConfig(
        hidden_size=size.width,
        intermediate_size=size.swiglu_width,
        num_hidden_layers=size.blocks,
        num_attention_heads=size.heads,
        num_key_value_heads=size.groups,
        vocab_size=size.vocabulary,
        max_position_embeddings=size.context,
        tile_aligned=False,
        weight_tying=WeightTyingType.Enabled,
    )
    return llama.Llama(config)


def perceptron() -> modules.AbstractModuleBase:
    return mlp.create_mlp_model(mlp.MultiLayerPerceptronParameters.create(784, [256, 128], 10))


class CNN(modules.AbstractModuleBase):
    def __init__(self) -> None:
        self.conv1, self.conv2 = modules.Conv2d(1, 16, 3, padding=1), modules.Conv2d(16, 32, 3, padding=1)
        self.fc1, self.fc2 = modules.LinearLayer(32 * 7 * 7, 128), modules.LinearLayer(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = ttml.relu(ttml.max_pool2d(self.conv1(x), 2))
        x = ttml.relu(ttml.max_pool2d(self.conv2(x), 2))
        return self.fc2(ttml.relu(self.fc1(x.flatten(1))))


MODELS = {"mlp": perceptron, "cnn": CNN, "gpt": gpt, "llama": small_llama}
