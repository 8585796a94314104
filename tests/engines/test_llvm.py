"""What only the compiled engine can get wrong: other CPUs, memory bounds, threads and recompiling."""

import functools
import os
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("llvmlite", reason="the llvm engine needs the [jit] extra")

from llvmlite import binding

from tests.engines.scripts import run_script
from tests.engines.test_kernels import MIXED
from tests.engines.test_matmul import check_product
from ttml import device
from ttml.device import DataType
from ttml.device.engines.epilogue import epilogue_graph
from ttml.device.engines.llvm import kernels, matmul, packing, target, tile, vectors
from ttml.device.engines.llvm.code import I32
from ttml.device.engines.llvm.target import Target
from ttml.device.numerics import rounding

ZEN4 = Target("x86_64-unknown-linux-gnu", "znver4", frozenset({"avx", "avx512f", "avx512bf16"}))
ARM = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))


@pytest.fixture(autouse=True)
def llvm():
    with device.configure(engine="llvm"):
        yield


def assembly(module, cpu):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = cpu.machine()
    return machine.emit_assembly(target.lower(module, machine))


@pytest.mark.parametrize(("cpu", "paired", "instruction"), [(ZEN4, True, "vdpbf16ps"), (ARM, False, "fmla")])
def test_other_cpus_get_their_own_multiply(cpu, paired, instruction):
    real, shape = np.dtype(np.float32), tile.Tile(cpu, paired, a_by_rows=True)
    finishing = packing.Finishing(epilogue_graph(rounding.unrounded, 1, real), real, None, False)
    assert assembly(tile.write_tile(shape, finishing), cpu).count(instruction) >= 2 * shape.rows
    assert "entry:" in assembly(packing.write_pack("distant pairs", real, cpu.lanes), cpu)


def emulated_dot(code, tile, total, a, b):
    """VDPBF16PS as Intel's manual defines it: each lane adds the product of the high halves, then of the low."""
    builder, words = code.builder, vectors.vector_type(np.dtype(np.uint32), total.type.count)
    assert words.element == I32 and tile.paired
    for widen, operand in (builder.and_, 0xFFFF0000), (builder.shl, 16):
        x, y = (
            builder.bitcast(widen(builder.bitcast(v, words), vectors.constant(words, operand)), a.type) for v in (a, b)
        )
        total = builder.fadd(total, builder.fmul(x, y))
    return total


def test_the_dot_product_path_with_its_one_instruction_emulated(monkeypatch):
    for name, value in {"lanes": 16, "registers": 32, "has_bfloat16_dot": True}.items():
        monkeypatch.setattr(Target, name, value)
    monkeypatch.setattr(tile, "multiply_add", dot := mock.Mock(side_effect=emulated_dot))
    for name in "_routine", "compiled":
        monkeypatch.setattr(matmul, name, functools.cache(getattr(matmul, name).__wrapped__))
    with device.configure(cpu="avx2"):
        for shape in (5, 2, 3), (4, 1, 20), (33, 19, 47), (70, 1100, 130), (40, 1025, 70):
            for a in "rows", "columns", "gaps":
                for b in "rows", "columns", "gaps":
                    check_product(*shape, DataType.BFLOAT16, (a, b, "rows"), bias="row")
    assert dot.called


def test_new_sizes_and_numbers_compile_nothing():
    def step(length):
        x = device.from_numpy(np.ones((length, length), np.float32))
        MIXED.several(device.matmul(x, x), x, x, 1 / length)

    step(32), step(33), step(64), step(65)
    caches = kernels._compiled, matmul._routine
    before = [cache.cache_info().misses for cache in caches]
    for length in range(34, 80):
        step(length)
    assert [cache.cache_info().misses for cache in caches] == before


def test_python_threads_may_launch_at_once():
    failures = []

    def work(size):
        try:
            for _ in range(5):
                check_product(size, 90, 70, DataType.FLOAT32)
        except AssertionError as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(size,)) for size in (100, 150, 200)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert not failures


def test_workers_go_to_sleep_and_wake_again():
    check_product(300, 300, 300, DataType.FLOAT32)
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.01:
            break
    else:
        pytest.fail("a thread is still spinning")
    check_product(300, 300, 300, DataType.FLOAT32)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes():
    result = run_script("""
import os, numpy as np
from ttml import device
x = device.from_numpy(np.ones((400, 400), np.float32))
correct = lambda: (device.matmul(x, x).to_numpy() == 400).all()
assert correct()
if not os.fork():
    os._exit(not correct())
assert os.wait()[1] == 0 and correct()
""")
    assert result.returncode == 0, result.stderr


GUARDED = """
import ctypes, mmap, types, numpy as np, ttml
from ttml import device
from ttml.device.tensor import pool
from ttml.device.tensor import spec
from ttml.device.ops.scatters import add_at
from tests.engines.test_kernels import MIXED
from tests.engines.test_matmul import check_product

def take(size, PAGE=mmap.PAGESIZE, mapped=[]):
    '''Exactly `size` bytes, touching a page that cannot be read.'''
    inside = -(-size // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * PAGE), np.uint8)
    for page in 0, PAGE + inside:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), PAGE, 0)
    mapped.append(memory)  # queued launches may outlive their tensors
    start = PAGE + (inside - size) * at_end
    exact = memory[start : start + size]
    return types.SimpleNamespace(memory=exact, view=exact.data, address=exact.ctypes.data, give_back=int)

pool.pool.take, spec.size_class = take, lambda size: size
for at_end in True, False:
    for dtype in device.DataType.BFLOAT16, device.DataType.FLOAT32:
        for width in 1, 3, 7, 9, 17, 31, 77, 257:
            x = device.from_numpy(np.ones((5, width)), dtype)
            MIXED.several(x, x, x, 1.0)
            for order in "rows", "columns", "gaps":
                check_product(width + 2, width, 13, dtype, (order,) * 3, bias="row")
                check_product(13, 11, width, dtype, (order,) * 3, bias="full")
                check_product(21, 18, width, dtype, (order, "rows", "rows"), bias="full")
            # Indices that no op would let through.
            wild = device.from_numpy(np.array([[0], [-6], [5], [2**31 - 1], [-1]]))
            assert add_at("add_at", x, wild, 0, (5, width), dtype).to_numpy().sum() == 2 * width
            for axis in 0, 1:
                scanned = ttml.Tensor(x).cummax(axis)
                scanned.values.scatter(axis, scanned.indices, ttml.Tensor(x))
            heads = ttml.ones(2, 2, width, 9, dtype=dtype, requires_grad=True)
            ttml.scaled_dot_product_attention(heads, heads, heads, is_causal=True).backward()
device.synchronize_device()
print("in bounds", flush=True)
x.offset -= 4
MIXED.several(x, x, x, 1.0)[0].to_numpy()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
def test_no_access_leaves_a_tensor():
    result = run_script(GUARDED)
    assert result.stdout == "in bounds\n", result.stderr
    assert result.returncode == -11, "the guard pages must catch the deliberate stray read at the end"
