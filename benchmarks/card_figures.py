"""Times and memory that others measured with tt-train on cards, each with the same work for ttml to estimate.

A number in a source is an issue or pull request of tenstorrent/tt-metal, and a path is a file of its tt-train folder.
Blackhole chips with 110 cores are taken as a p150.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ttml
from ttml import device, ops
from ttml.autograd import Tensor
from ttml.core import distributed
from ttml.device.profiler import Profile
from ttml.models import RunnerType, WeightTyingType
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig

MIB = 1 << 20
PROFILE = "sources/examples/qwen38_lora/PERF_ANALYSIS.md @ 67ad5aeb349c"
SDPA_FORWARD = "sources/ttml/metal/ops/cyclic_sdpa_fw/README.md @ 105a58df6dae"
SDPA_BACKWARD = "sources/ttml/metal/ops/cyclic_sdpa_bw/README.md @ 89abfb0eb324"
TRACKING = "docs/MEMORY_TRACKING.md @ 110c53ffe223"


class Figure(NamedTuple):
    name: str
    card: str
    value: float  # seconds, or bytes
    source: str
    work: Callable[[], Any]

    def run(self) -> Any:
        with device.configure(card=self.card), device.dry_run():
            return self.work()


def nanogpt() -> NanoGPT:
    return NanoGPT(NanoGPTConfig(vocab_size=96, block_size=256, n_embd=384, n_layer=6, n_head=6, dropout=0.2))


def _llama(width: int, blocks: int, heads: int, groups: int, mlp: int, vocabulary: int, **rest: Any) -> Llama:
    sizes = {"hidden_size": width, "num_hidden_layers": blocks, "intermediate_size": mlp, "vocab_size": vocabulary}
    attention = {"num_attention_heads": heads, "num_key_value_heads": groups, "max_position_embeddings": 2048}
    config: dict[str, Any] = {"weight_tying": WeightTyingType.Disabled, **sizes, **attention, **rest}
    return Llama(LlamaConfig(**config))


llama_22m = partial(_llama, 384, 6, 6, 3, 1024, 32000, weight_tying=WeightTyingType.Enabled)
tinyllama = partial(_llama, 2048, 22, 32, 4, 5632, 96)  # of characters, so 969 million parameters


def _leaf(*shape: int) -> Tensor:
    return ttml.zeros(shape, dtype=ttml.bfloat16, requires_grad=True)


def _tokens(*shape: int) -> Tensor:
    return Tensor.from_numpy(np.zeros(shape, np.uint32), device.Layout.ROW_MAJOR)


def _adamw(model: Any) -> Any:
    return ttml.optimizers.create_optimizer({"type": "AdamW"}, model.parameters())


def _loss(model: Any, batch: int, context: int, mask: Tensor | None = None) -> Tensor:
    return ops.loss.cross_entropy_loss(model(_tokens(batch, 1, 1, context), mask), _tokens(batch, context))


def step(build: Callable[[], Any], batch: int, context: int, masked: bool = False) -> Profile:
    """With AdamW, and no clipping."""
    model, mask = build(), _leaf(1, 1, context, context).detach() if masked else None
    optimizer = _adamw(model)
    with device.profile() as profile:
        _loss(model, batch, context, mask).backward()
        ttml.sync_gradients(model.parameters())
        optimizer.step()
    return profile


def _on_two_chips(*arguments: Any) -> Profile:
    """A data-parallel `step`, with the whole batch on each chip."""
    distributed.open_device_mesh(distributed.Mesh((2, 1)))
    try:
        return step(*arguments)
    finally:
        distributed.close_device_mesh()


def _forward(op: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Profile:
    operands = [_leaf(*shape) for shape in shapes]
    with device.profile() as profile:
        op(*operands)
    return profile


def _backward(op: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Profile:
    result = op(*(_leaf(*shape) for shape in shapes))
    gradient = _leaf(*result.shape).detach()
    with device.profile() as profile:
        result.backward(gradient=gradient)
    return profile


def _attention(backward: bool, heads: int, groups: int, context: int, size: int, us: float, source: str) -> Figure:
    shapes = [(1, count, context, size) for count in (heads, groups, groups)]
    name = f"attention {'backward' if backward else 'forward'}, {heads}/{groups} heads of {context}x{size}"
    work = partial(_backward if backward else _forward, ops.attention.scaled_dot_product_attention, *shapes)
    return Figure(name, "p150", us * 1e-6, source, work)


def _rmsnorm(x: Tensor, gamma: Tensor) -> Tensor:
    return ops.rmsnorm.rmsnorm(x, gamma, 1e-6)


def _lookup(table: Tensor) -> Tensor:
    return ops.embedding.embedding(_tokens(1, 1, 1, 1024), table)


def _entropy(logits: Tensor) -> Tensor:
    return ops.loss.cross_entropy_loss(logits, _tokens(logits.shape[0], logits.shape[2]))


def _separate_swiglu(x: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
    return ttml.linear(ttml.silu(ttml.linear(x, w1)) * ttml.linear(x, w3), w2)


def _product(m: int, k: int, n: int, transposed: str, card: str, us: float, source: str) -> Figure:
    left = transposed == "left"
    op, shapes = partial(ttml.matmul, transpose_a=left, transpose_b=not left), [(m, k), (n, k)]
    work = partial(_forward, op, *(shape[::-1] if left else shape for shape in shapes))
    return Figure(f"matmul {m}x{k}x{n}, {transposed} transposed", card, us * 1e-6, source, work)


def _in_use() -> int:
    view = device.get_memory_view()
    return view.num_banks * view.total_bytes_allocated_per_bank


def _growth(make: Callable[..., object], *before: Callable[[], object]) -> int:
    """The memory that `make` adds, given what `before` build."""
    given = [each() for each in before]
    start, made = _in_use(), make(*given)
    grown = _in_use() - start
    del made
    return grown


def _peak(*arguments: Any) -> int:
    before = _in_use()
    return step(*arguments).peak_dram_bytes - before


_TNT, _NORM = "tsingletaryTT/tt-tnt @ da0fbb6", ((1, 1, 1024, 5120), (1, 1, 1, 5120))
_LOGITS = 4, 1, 2048, 32000
_SWIGLU = (1, 1, 2048, 2048), (5632, 2048), (2048, 5632), (5632, 2048)

STEPS = [  # wall time, untraced
    Figure(
        "NanoGPT 64x256", "p150", 74.4e-3, "tenstorrent/tt-vscode-toolkit @ a37b251", partial(step, nanogpt, 64, 256)
    ),
    Figure("Llama 22M 16x2048", "p150", 356.7e-3, _TNT, partial(step, llama_22m, 16, 2048)),
    Figure("Llama 22M 16x2048, with a mask", "p150", 503.3e-3, _TNT, partial(step, llama_22m, 16, 2048, True)),
    Figure("TinyLlama 5x2048", "p150", 1636e-3, "45335, from its MFU", partial(step, tinyllama, 5, 2048)),
]
# Never fitted. The source does not say whether 64 is each chip's batch.
TWO_CHIPS = Figure(
    "NanoGPT 64x256 on each of two chips", "p150", 76.3e-3, STEPS[0].source, partial(_on_two_chips, nanogpt, 64, 256)
)
PROGRAMS = [  # device time
    _attention(False, 4, 4, 4096, 64, 1010, SDPA_FORWARD),
    _attention(False, 20, 10, 5632, 64, 7380, SDPA_FORWARD),
    _attention(False, 32, 8, 5632, 128, 22300, SDPA_FORWARD),
    _attention(False, 6, 1, 1024, 256, 388, PROFILE),
    _attention(True, 1, 1, 7040, 64, 1743, SDPA_BACKWARD),
    _attention(True, 2, 2, 7040, 64, 3141, SDPA_BACKWARD),
    _attention(True, 1, 1, 14080, 64, 6220, SDPA_BACKWARD),
    _attention(True, 2, 2, 14080, 64, 12200, SDPA_BACKWARD),
    _attention(True, 6, 1, 1024, 256, 1123, PROFILE),
    Figure("RMS norm forward 1024x5120", "p150", 158e-6, PROFILE, partial(_forward, _rmsnorm, *_NORM)),
    Figure("RMS norm backward 1024x5120", "p150", 685e-6, PROFILE, partial(_backward, _rmsnorm, *_NORM)),
    Figure("embedding 248320x5120", "p150", 12903e-6, PROFILE, partial(_forward, _lookup, (1, 1, 248320, 5120))),
    Figure(
        "heads fusion 6x1024x256",
        "p150",
        24e-6,
        PROFILE,
        partial(_forward, ops.multi_head_utils.heads_fusion, (1, 6, 1024, 256)),
    ),
    *(
        Figure(f"SiLU {side}x{side}", "n150", us * 1e-6, "41949", partial(_forward, ttml.silu, (side, side)))
        for side, us in ((32, 3.3), (1024, 39.6), (2048, 128.9))
    ),
    Figure("SwiGLU as separate ops", "n150", 4490e-6, "34172", partial(_forward, _separate_swiglu, *_SWIGLU)),
    _product(1024, 5120, 62080, "right", "p150", 7276, PROFILE),
    _product(1024, 5120, 4352, "right", "p150", 490, PROFILE),
    _product(1024, 5120, 32, "right", "p150", 78, PROFILE),
    _product(96, 16384, 384, "left", "p100a", 176.9, "35519"),
    _product(768, 4096, 3072, "left", "p100a", 265.5, "35519"),
]
UNSCORED = [  # never fitted; most of their sources leave the shapes, the work or the kernel's version in doubt
    _attention(True, 1, 1, 28160, 64, 23940, SDPA_BACKWARD),
    _attention(False, 32, 4, 2048, 64, 8838, "SDPA_OPTIMIZATION_PROPOSALS.md, an older kernel")._replace(card="n300"),
    Figure("add 1024x2560", "p150", 65e-6, PROFILE, partial(_forward, ttml.add, (1024, 2560), (1024, 2560))),
    Figure("matmul 1024x32x5120", "p150", 96e-6, PROFILE, partial(_forward, ttml.matmul, (1024, 32), (32, 5120))),
    Figure("cross-entropy forward 4x2048x32000", "n150", 93340e-6, "42579", partial(_forward, _entropy, _LOGITS)),
    Figure("cross-entropy backward 4x2048x32000", "n150", 128440e-6, "42579", partial(_backward, _entropy, _LOGITS)),
]
MEMORY = [
    Figure("TinyLlama's weights", "n150", 1863.25 * MIB, TRACKING, partial(_growth, tinyllama)),
    Figure("its AdamW state", "n150", 3708.76 * MIB, TRACKING, partial(_growth, _adamw, tinyllama)),
    Figure(
        "kept by its forward pass at 1x2048, with recomputation",
        "n150",
        192.95 * MIB,
        TRACKING,
        partial(
            _growth, partial(_loss, batch=1, context=2048), partial(tinyllama, runner_type=RunnerType.MemoryEfficient)
        ),
    ),
    Figure("its peak at 5x2048", "p150", 24270.92 * MIB, "45335", partial(_peak, tinyllama, 5, 2048)),
]
