"""`ttml info`: what this installation runs on."""

import argparse
import importlib.metadata
import platform

import threadpoolctl

from ttml.device import settings
from ttml.device.card import cards
from ttml.device.card.pages import in_units

VECTOR_FEATURES = ("sse2", "avx", "avx2", "fma", "avx512f", "avx512bf16", "amx-bf16", "neon", "sve", "bf16")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    chosen, card = settings.current(), cards.current()
    libraries = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
    limit = "enforced" if settings.active.limited else "reported, not enforced"
    facts = {
        "version": f"ttml {_version('ttml-sim')}, Python {platform.python_version()}, NumPy {_version('numpy')}",
        "engine": f"{chosen.engine} (llvmlite {_version('llvmlite')})",
        "numerics": chosen.numerics,
        "CPU": _cpu(),
        "BLAS": ", ".join(f"{each['internal_api']} {each['version']}" for each in libraries) or "the system's",
        "threads": settings.thread_count(),
        "card": f"{card.name}: {card.cores} cores, {in_units(card.dram_bytes)} of DRAM ({limit})",
    }
    for name, value in facts.items():
        print(f"{name:10}{value}")


def _version(package: str) -> str:
    return next((each.version for each in importlib.metadata.distributions(name=package)), "not installed")


def _cpu() -> str:
    if not settings.has_llvmlite():
        import numpy as np

        extensions = np.show_config("dicts")["SIMD Extensions"]
        return f"{platform.machine()}: {' '.join([*extensions['baseline'], *extensions.get('found', ())]).lower()}"
    from ttml.device.engines.llvm import target

    cpu = target.current()
    return f"{platform.machine()} {cpu.cpu}: {' '.join(name for name in VECTOR_FEATURES if name in cpu.features)}"
