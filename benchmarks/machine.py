"""What the figures were measured on."""

import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

PACKAGES = ("numpy", "llvmlite", "torch", "jax", "transformers")
BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe() -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = set(facts.get("flags", facts.get("Features", "")).split())
    versions = {name: found.version for name in PACKAGES for found in importlib.metadata.distributions(name=name)}
    return {
        "cpu": facts.get("model name", platform.machine()),
        "cores": cores(),
        "beyond_avx2": "avx512f" in flags,
        "bfloat16": bool(flags & BFLOAT16_FLAGS),
        "versions": {"Python": platform.python_version(), **versions},
    }
