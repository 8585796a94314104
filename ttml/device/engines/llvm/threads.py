"""Sharing one job between threads, in generated code, so that handing it over takes under a microsecond.

A job is `tasks` calls of `function(arguments, task, thread)`. Each thread has its own run of tasks, for cache locality,
and then takes from the others', so a thread that is busy, asleep or lost to `fork` holds nothing up.
"""

import ctypes
import functools
import sys
from typing import Any

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import target
from ttml.device.engines.llvm.code import I32, I64, VOID, WORD, Code, Counter, Int, Pointer, Value

LINE = 128  # fields that different threads write lie on cache lines of their own
SPINS_PER_YIELD = 64

# The control block: the job, a count of the helpers inside it, then two lines for each thread.
GENERATION, OPEN, FUNCTION, ARGUMENTS, TASKS, TEAM = range(0, 6 * WORD, WORD)
THREADS = 6 * WORD  # how many may work. Those beyond it sleep for good, since no job has scratch memory for them
ACTIVE = LINE
NEXT_TASK, SLEEPING, LOCK = 2 * LINE, 3 * LINE, 3 * LINE + WORD
THREAD_STRIDE = 2 * LINE


def python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """CPython's own thread calls are portable, and its locks work without the GIL."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def lasting_memory(size: int) -> int:
    """The address of zeros that are never freed, since the workers outlive the interpreter."""
    address: int = python_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(1, size + LINE)
    return address + -address % LINE


@functools.cache
def control_bytes() -> int:
    return (settings.thread_count() + 1) * THREAD_STRIDE


@functools.cache
def control() -> int:
    return lasting_memory(control_bytes())


class Team(Code):
    """A function that works on memory that the threads share."""

    def field(self, offset: int, thread: Int | int = 0) -> Pointer:
        return self.linked("control", control()).pointer() + (thread * THREAD_STRIDE + offset)

    def call_c(self, function: Any, *arguments: Any, returns: ir.Type = VOID) -> Value:
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
        return self.call(self.linked(function.__name__, address), *arguments, returns=returns)

    def read(self, place: Pointer) -> Int:
        return Int(self, self.builder.load_atomic(place.value, "seq_cst", WORD, typ=I64))

    def update(self, operation: str, place: Pointer, value: Int | int) -> Int:
        """Atomically `xchg` or `add`, giving the old value."""
        typed = self.builder.bitcast(place.value, I64.as_pointer())
        return Int(self, self.builder.atomic_rmw(operation, typed, self.integer(value).value, "seq_cst"))

    def relax(self, spins: Counter) -> None:
        spins.set(spins.get() + 1)
        if target.current().is_x86:
            self.call("llvm.x86.sse2.pause")
        give_way = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield
        with self.builder.if_then((spins.get() % SPINS_PER_YIELD).equals(0)):
            self.call_c(give_way, returns=I32)

    def sleep(self, thread: Int) -> None:
        """Work that comes just before the flag is up goes unheard, and is done by the other threads."""
        self.update("xchg", self.field(SLEEPING, thread), 1)
        self.call_c(ctypes.pythonapi.PyThread_acquire_lock, self.read(self.field(LOCK, thread)), I32(1), returns=I32)

    def wake(self, thread: Int | int) -> None:
        flag, then = self.field(SLEEPING, thread), self.builder.if_then
        with then(self.read(flag).equals(1)), then(self.update("xchg", flag, 0).equals(1)):
            self.call_c(ctypes.pythonapi.PyThread_release_lock, self.read(self.field(LOCK, thread)))

    def work(self, thread: Int) -> None:
        function, arguments, tasks, team = (self.read(self.field(each)) for each in (FUNCTION, ARGUMENTS, TASKS, TEAM))
        with self.count(0, team) as turn:
            owner = (thread + turn) % team
            end, next_task = tasks * (owner + 1) // team, self.field(NEXT_TASK, owner)
            task = Counter(self, self.update("add", next_task, 1))
            with self.repeat(lambda: task.get() < end):
                self.call(function, arguments.pointer(), task.get(), thread)
                task.set(self.update("add", next_task, 1))

    def help(self, thread: Int, generation: Int) -> None:
        """Join the job numbered `generation`, if it is still open and has room."""
        self.update("add", self.field(ACTIVE), 1)
        with (
            self.builder.if_then(self.read(self.field(OPEN)).equals(generation)),
            self.builder.if_then(thread < self.read(self.field(TEAM))),
        ):
            self.work(thread)
        self.update("add", self.field(ACTIVE), -1)


def _write_parallel(code: Team) -> None:
    function, arguments, tasks, leader = code.parameters
    team = tasks.at_most(code.read(code.field(THREADS)))
    with code.builder.if_else(team < 2) as (alone, together):
        with alone, code.count(0, tasks) as task:
            code.call(function, arguments, task, leader)
        with together:
            for offset, value in {FUNCTION: function, ARGUMENTS: arguments, TASKS: tasks, TEAM: team}.items():
                code.field(offset).store(value.value)
            with code.count(0, team) as thread:
                code.field(NEXT_TASK, thread).store((tasks * thread // team).value)
            code.update("xchg", code.field(OPEN), code.read(code.field(GENERATION)) + 1)
            code.update("add", code.field(GENERATION), 1)
            with code.count(1, team) as thread:
                code.wake(thread)
            code.work(leader)
            code.update("xchg", code.field(OPEN), 0)
            spins = Counter(code, 0)
            with code.repeat(lambda: code.read(code.field(ACTIVE)).differs(0)):
                code.relax(spins)
    code.finish()


@functools.cache
def parallel() -> int:
    """The address of `parallel(function, arguments, tasks, thread)`, which runs a job from the thread `thread`."""
    module = ir.Module()
    _write_parallel(Team(module, "parallel", "ipii"))
    return target.load(module, target.current(), "parallel")[0]
