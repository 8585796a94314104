"""What is trained: the sizes, the first weights and the batches, which are the same for every contender."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

LEARNING_RATE, BETAS, EPSILON, WEIGHT_DECAY = 1e-3, (0.9, 0.99), 1e-8, 0.1
MAX_GRAD_NORM = 1.0  # for language models, as in nanoGPT's recipe
LORA_ALPHA, LAYER_NORM_EPSILON, RMS_EPSILON, ROPE_THETA = 16.0, 1e-6, 1e-5, 10000.0
PROMPT, NEW_TOKENS = "Once upon a time, in a small village by the sea, there lived", 32
CLASSES = 10
BATCHES = 8

Batch = tuple[NDArray[np.generic], NDArray[np.int32]]


@dataclass(frozen=True)
class Transformer:
    blocks: int
    heads: int
    width: int
    context: int
    vocabulary: int = 96
    dropout: float = 0.0
    norm_shifts: bool = False
    linear_biases: bool = True
    tanh_gelu: bool = False
    lora_rank: int = 0  # of adapters on attention's two linear layers; all else is then frozen
    groups: int = 0  # Llama's key and value heads
    swiglu_width: int = 0

    @property
    def head_size(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True)
class Workload:
    model: str  # mlp, cnn, gpt, llama, research, pinn, resnet, lstm or moe
    batch: int
    image: tuple[int, ...] = ()
    size: Transformer | None = None

    def scaled(self, times: int) -> "Workload":
        return replace(self, batch=self.batch * times)

    def batches(self) -> list[Batch]:
        """Images [B, ...] with classes [B], or ids [B, S] with the next ids."""
        rng = np.random.default_rng(0)
        if self.size:
            texts = rng.integers(self.size.vocabulary, size=(BATCHES, self.batch, self.size.context + 1), dtype="i4")
            return [(text[:, :-1].copy(), text[:, 1:].copy()) for text in texts]
        images = rng.random((BATCHES, self.batch, *self.image), np.float32)
        return list(zip(images, rng.integers(CLASSES, size=(BATCHES, self.batch), dtype="i4"), strict=True))


def first_weights(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A parameter's starting values. They depend on its name and size alone, so every framework gets the same."""
    if name.endswith("gamma"):
        return np.ones(shape, np.float32)
    values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    values -= 0.5
    values *= 0.07  # a deviation of 0.02
    return values


SMALL = Transformer(blocks=4, heads=4, width=128, context=64, linear_biases=False)  # nanoGPT's recipe
MEDIUM = Transformer(blocks=6, heads=6, width=384, context=256, norm_shifts=True)
DISTILGPT2 = Transformer(6, 12, 768, context=128, vocabulary=50257, norm_shifts=True, tanh_gelu=True)

WORKLOADS = {
    "mlp": Workload("mlp", 128, image=(784,)),
    "mlp-rank4": Workload("mlp", 128, image=(1, 1, 784)),
    "gpt-small": Workload("gpt", 12, size=SMALL),
    "gpt-medium": Workload("gpt", 8, size=MEDIUM),
    "gpt-dropout": Workload("gpt", 8, size=replace(MEDIUM, dropout=0.2)),
    "llama": Workload("llama", 8, size=replace(MEDIUM, groups=3, swiglu_width=1024)),
    "cnn": Workload("cnn", 128, image=(1, 28, 28)),
    "lora": Workload("gpt", 4, size=replace(DISTILGPT2, lora_rank=8)),
    "gpt-long": Workload("gpt", 1, size=replace(SMALL, context=2048)),
    "gpt-odd": Workload("gpt", 12, size=Transformer(blocks=4, heads=5, width=200, context=77, vocabulary=1001)),
    "research": Workload("research", 12, size=SMALL),
    "pinn": Workload("pinn", 256, image=(1,)),  # its images are points in [0, 1), and it ignores the classes
    "resnet": Workload("resnet", 16, image=(3, 32, 32)),
    "lstm": Workload("lstm", 32, size=Transformer(blocks=2, heads=1, width=256, context=64)),
    "moe": Workload("moe", 12, size=SMALL),
}


def training_flops(workload: Workload) -> float:
    """The multiplications and additions in a GPT step's matrix products, without attention's masked half."""
    size = workload.size
    assert size is not None
    each_token = size.blocks * (12 * size.width + size.context) * size.width + size.vocabulary * size.width
    return 6.0 * each_token * workload.batch * size.context
