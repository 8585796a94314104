"""The CPU that code is generated for, and the step from IR to machine code."""

import ctypes
import functools
import hashlib
import threading
from dataclasses import dataclass
from typing import Any

import llvmlite
from llvmlite import binding, ir

from ttml.device import settings
from ttml.device.engines.llvm import cache

_AVX2_FEATURES = frozenset({"sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "bmi", "bmi2"})

_loaded: set[str] = set()
_compiling = threading.Lock()


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lanes(self) -> int:
        """float32 values in a vector register."""
        return 16 if "avx512f" in self.features else 8 if "avx" in self.features else 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def has_bfloat16_dot(self) -> bool:
        return "avx512bf16" in self.features

    def machine(self, disabled: frozenset[str] = frozenset()) -> Any:
        flags = [f"+{name}" for name in sorted(self.features)] + [f"-{name}" for name in sorted(disabled)]
        return binding.Target.from_triple(self.triple).create_target_machine(self.cpu, ",".join(flags), opt=2, jit=True)


@functools.cache
def _host_features() -> dict[str, bool]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        return dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
        return {}


@functools.cache
def _target(cpu: str) -> Target:
    present = frozenset(name for name, has in _host_features().items() if has)
    native = Target(binding.get_process_triple(), binding.get_host_cpu_name(), present)
    if cpu == "native":
        return native
    allowed = _AVX2_FEATURES if cpu == "avx2" else frozenset({"sse2", "neon"})
    return Target(native.triple, "x86-64" if native.is_x86 else "generic", present & allowed)


def current() -> Target:
    return _target(settings.current().cpu)


def lower(module: ir.Module, machine: Any) -> Any:
    """Parse `module` and keep its variables in registers. The IR is written already vectorised, so that is all."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module), binding.create_context())  # a context of its own goes with it
    parsed.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return parsed


@functools.cache
def _host_machine(target: Target) -> Any:
    """A virtual machine may lack features that its CPU's name implies."""
    return target.machine(frozenset(name for name, has in _host_features().items() if not has))


@functools.cache
def _linker() -> Any:
    """One execution engine holds all the machine code: one for each kernel would take a megabyte each."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target("baseline").machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # never unloaded: a worker may be in its code at exit
    return engine


@functools.cache
def _identity(target: Target) -> str:
    """All that the machine code depends on, besides its IR."""
    lacking = sorted(name for name, has in _host_features().items() if not has)
    return str(
        [llvmlite.__version__, binding.llvm_version_info, target.triple, target.cpu, sorted(target.features), lacking]
    )


def _machine_code(module: ir.Module, target: Target, key: str) -> bytes:
    machine = _host_machine(target)
    with lower(module, machine) as parsed:
        for function in parsed.functions:
            if not function.is_declaration:
                function.name += f"_{key}"
        code: bytes = machine.emit_object(parsed)
    cache.write(key, code)
    return code


def load(module: ir.Module, target: Target, *names: str) -> list[int]:
    """Bring `module` into this process, and give the addresses of the functions `names`."""
    key = hashlib.sha256(f"{_identity(target)}{module}".encode()).hexdigest()[:40]
    with _compiling:
        if key not in _loaded:
            code = cache.read(key) or _machine_code(module, target, key)
            _linker().add_object_file(binding.ObjectFileRef.from_data(code))
            _linker().finalize_object()
            _loaded.add(key)
        return [_linker().get_function_address(f"{name}_{key}") for name in names]
