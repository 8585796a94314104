"""Who competes. A framework's module has a function for each task, which sets it up and returns the call to time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

CACHE = Path.home() / ".cache" / "ttml-benchmarks"

Timed = Callable[[], object]

AVX2_ONLY = {
    "TTML_CPU": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "torch-avx2"),  # code cached for wider vectors would give wrong results
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


@dataclass(frozen=True)
class Contender:
    framework: str  # ttml, torch or jax
    precision: str  # float32, bfloat16 or autocast
    compiled: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def held_to_avx2(self) -> bool:
        return "TTML_CPU" in self.environment


_LLVM, _NUMPY = {"TTML_ENGINE": "llvm"}, {"TTML_ENGINE": "numpy"}

CONTENDERS = {
    "llvm": Contender("ttml", "bfloat16", environment=_LLVM),
    "llvm-compiled": Contender("ttml", "bfloat16", compiled=True, environment=_LLVM),
    "llvm-f32": Contender("ttml", "float32", environment=_LLVM),
    "numpy": Contender("ttml", "bfloat16", environment=_NUMPY),
    "torch-f32": Contender("torch", "float32"),
    "torch-f32-compiled": Contender("torch", "float32", compiled=True),
    "torch-bf16": Contender("torch", "bfloat16"),
    "torch-bf16-compiled": Contender("torch", "bfloat16", compiled=True),
    "torch-autocast": Contender("torch", "autocast"),
    "torch-autocast-compiled": Contender("torch", "autocast", compiled=True),
    "jax-f32": Contender("jax", "float32", compiled=True),
    "jax-bf16": Contender("jax", "bfloat16", compiled=True),
}
CONTENDERS |= {
    f"{name}-avx2": replace(CONTENDERS[name], environment={**CONTENDERS[name].environment, **AVX2_ONLY})
    for name in ("llvm", "torch-f32", "torch-f32-compiled", "jax-f32")
}
