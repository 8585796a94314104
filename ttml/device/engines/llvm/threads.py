"""The worker threads, written in generated code so that handing over a job takes under a microsecond.

A job is `tasks` calls of `function(arguments, task, thread)`. Each thread has its own run of tasks, for cache locality,
and then takes from the others', so a worker that is asleep, descheduled or lost to `fork` holds nothing up.
A worker spins for about a millisecond after a job, yielding its core as it does, and then sleeps on a lock.
"""

import ctypes
import functools
import os
import sys
from typing import Any

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import target
from ttml.device.engines.llvm.code import I1, I32, I64, WORD, Code, Counter, Int, Pointer

LINE = 128  # fields that different threads write lie on cache lines of their own
SPINS_PER_YIELD = 64
SPINS_BEFORE_SLEEP = 500 * SPINS_PER_YIELD

# The control block: the job, a count of the workers inside it, then two lines for each thread.
GENERATION, OPEN, FUNCTION, ARGUMENTS, TASKS, TEAM = range(0, 6 * WORD, WORD)
ACTIVE = LINE
NEXT_TASK, SLEEPING, LOCK = 2 * LINE, 3 * LINE, 3 * LINE + WORD
THREAD_STRIDE = 2 * LINE


def _python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """CPython's own thread calls are portable, and its locks work without the GIL."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Team(Code):
    """A function that works on the control block."""

    def __init__(self, module: ir.Module, name: str, signature: str, control: int) -> None:
        super().__init__(module, name, signature)
        self.control = self.integer(control).pointer()

    def field(self, offset: int, thread: Int | int = 0) -> Pointer:
        return self.control + (thread * THREAD_STRIDE + offset)

    def read(self, offset: int, thread: Int | int = 0) -> Int:
        return Int(self, self.builder.load_atomic(self.field(offset, thread).value, "seq_cst", WORD, typ=I64))

    def update(self, operation: str, offset: int, value: Int | int, thread: Int | int = 0) -> Int:
        """Atomically `xchg` or `add`, giving the old value."""
        place = self.builder.bitcast(self.field(offset, thread).value, I64.as_pointer())
        return Int(self, self.builder.atomic_rmw(operation, place, self.integer(value).value, "seq_cst"))

    def relax(self, spins: Counter) -> None:
        spins.set(spins.get() + 1)
        if target.current().is_x86:
            self.call("llvm.x86.sse2.pause")
        give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        with self.builder.if_then((spins.get() % SPINS_PER_YIELD).equals(0)):
            self.call(_address(give_way), returns=I32)

    def work(self, thread: Int) -> None:
        function, arguments, tasks, team = (self.read(offset) for offset in (FUNCTION, ARGUMENTS, TASKS, TEAM))
        with self.count(0, self.choose(thread < team, team, 0)) as turn:
            owner = (thread + turn) % team
            end = tasks * (owner + 1) // team
            task = Counter(self, self.update("add", NEXT_TASK, 1, owner))
            with self.repeat(lambda: task.get() < end):
                self.call(function, arguments.pointer(), task.get(), thread)
                task.set(self.update("add", NEXT_TASK, 1, owner))


def _write_serve(code: _Team) -> None:
    (thread,) = code.parameters
    seen = Counter(code, 0)
    with code.repeat(lambda: I1(1)):
        spins = Counter(code, 0)
        with code.repeat(lambda: code.read(GENERATION).equals(seen.get())):
            code.relax(spins)
            with code.builder.if_then(spins.get() > SPINS_BEFORE_SLEEP):
                code.update("xchg", SLEEPING, 1, thread)
                # If a job came meanwhile, take the flag back. Whoever else took it has released the lock, or will.
                must_wait = Counter(code, 1)
                with code.builder.if_then(code.read(GENERATION).differs(seen.get())):
                    must_wait.set(1 - code.update("xchg", SLEEPING, 0, thread))
                with code.builder.if_then(must_wait.get().equals(1)):
                    acquire = _address(ctypes.pythonapi.PyThread_acquire_lock)
                    code.call(acquire, code.read(LOCK, thread), I32(1), returns=I32)
                spins.set(0)
        seen.set(code.read(GENERATION))
        code.update("add", ACTIVE, 1)
        with code.builder.if_then(code.read(OPEN).equals(seen.get())):
            code.work(thread)
        code.update("add", ACTIVE, -1)
    code.finish()


def _write_parallel(code: _Team) -> None:
    function, arguments, tasks = code.parameters
    team = tasks.at_most(settings.thread_count())
    with code.builder.if_else(team < 2) as (alone, together):
        with alone, code.count(0, tasks) as task:
            code.call(function, arguments, task, 0)
        with together:
            for offset, value in {FUNCTION: function, ARGUMENTS: arguments, TASKS: tasks, TEAM: team}.items():
                code.field(offset).store(value.value)
            with code.count(0, team) as thread:
                code.field(NEXT_TASK, thread).store((tasks * thread // team).value)
            code.update("xchg", OPEN, code.read(GENERATION) + 1)
            code.update("add", GENERATION, 1)
            with (
                code.count(1, team) as thread,
                code.builder.if_then(code.read(SLEEPING, thread).equals(1)),
                code.builder.if_then(code.update("xchg", SLEEPING, 0, thread).equals(1)),
            ):
                code.call(_address(ctypes.pythonapi.PyThread_release_lock), code.read(LOCK, thread))
            code.work(code.integer(0))
            code.update("xchg", OPEN, 0)
            spins = Counter(code, 0)
            with code.repeat(lambda: code.read(ACTIVE).differs(0)):
                code.relax(spins)
    code.finish()


@functools.cache
def parallel() -> int:
    """Start the workers, and give the address of `parallel(function, arguments, tasks)`, which runs a job."""
    pointer, size = ctypes.c_void_p, (settings.thread_count() + 1) * THREAD_STRIDE
    control = _python_api("PyMem_RawMalloc", pointer, ctypes.c_size_t)(size + LINE)  # never freed: workers outlive us
    control += -control % LINE
    module = ir.Module()
    _write_serve(_Team(module, "serve", "i", control))
    _write_parallel(_Team(module, "parallel", "ipi", control))
    serve, entry = target.load(module, target.current(), "serve", "parallel")

    def start_workers() -> None:
        ctypes.memset(control, 0, size)
        for thread in range(1, settings.thread_count()):
            lock = _python_api("PyThread_allocate_lock", pointer)()
            _python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
            ctypes.c_int64.from_address(control + thread * THREAD_STRIDE + LOCK).value = lock
            _python_api("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(serve, thread)

    start_workers()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_workers)
    return entry
