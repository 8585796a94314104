"""The command queue. As on the card, a launch may return before it has run, so Python prepares the next meanwhile.

Commands run one at a time and in order, so a buffer can be reused at once. Whichever thread is free takes the lead and
the others help it; Python's own joins in whenever it must wait. The queue holds about two milliseconds of work at most.
A worker spins for about a millisecond after its last job, yielding its core as it does, and then sleeps on a lock.
"""

import atexit
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import target, threads
from ttml.device.engines.llvm.code import I1, POINTER, VOID, WORD, Counter, Int, Pointer
from ttml.device.engines.llvm.threads import GENERATION, LINE, LOCK, THREAD_STRIDE, THREADS, Team, python_api
from ttml.device.tensor.pool import pool

# Work is counted in elements times steps, or in multiply-adds: either way, about a hundred to the nanosecond.
SMALLEST_QUEUED = 100_000  # less is done before another thread has heard of it
SMALLEST_TASK = 400_000  # of a shared job: less is done sooner than its data can cross between cores
MOST_WAITING = 400_000_000
SLOTS, SLOT_BYTES = 64, 8192
SPINS_BEFORE_SLEEP = 500 * threads.SPINS_PER_YIELD
METH_NOARGS, METH_O = 4, 8

HEADER = "qqq"
"""A command starts with the address of `entry(arguments, thread)`, its work, and its size. The arguments follow."""

# Counts of commands, a lock, the work sent since the queue was last empty, the most that may wait, then the slots.
SENT, DONE, LEAD, WAITING, LIMIT, FIRST_SLOT = range(0, 6 * LINE, LINE)


class _Queue(Team):
    def __init__(self, module: ir.Module, name: str, signature: str, memory: int, returns: ir.Type = VOID) -> None:
        super().__init__(module, name, signature, returns)
        self.memory = self.linked("queue", memory).pointer()

    def backlog(self) -> Int:
        done = self.read(self.memory + DONE)
        backlog: Int = self.read(self.memory + SENT) - done
        return backlog

    def slot(self, count: int) -> Pointer:
        return self.memory + FIRST_SLOT + self.read(self.memory + count) % SLOTS * SLOT_BYTES

    def run(self, command: Pointer, thread: Int | int) -> None:
        self.call(command.word(0), command + len(HEADER) * WORD, thread)

    def take_turn(self, thread: Int, seen: Counter, spins: Counter) -> None:
        """Help with a job that is newer than `seen`, or else lead if commands wait for a leader."""
        generation, lead, then = self.read(self.field(GENERATION)), self.memory + LEAD, self.builder.if_then
        employed = thread < self.read(self.field(THREADS))
        with then(self.both(employed, generation.differs(seen.get()))):
            seen.set(generation)
            self.help(thread, generation)
            spins.set(0)
        unled = self.both(self.read(lead).equals(0), self.backlog() > 0, employed)
        with then(unled), then(self.update("xchg", lead, 1).equals(0)):
            with self.repeat(lambda: self.both(self.backlog() > 0, thread < self.read(self.field(THREADS)))):
                self.run(self.slot(DONE), thread)
                self.update("add", self.memory + DONE, 1)
            self.update("xchg", lead, 0)
            spins.set(0)
        self.relax(spins)


def _write_serve(code: _Queue) -> None:
    (thread,) = code.parameters
    seen, spins = Counter(code, 0), Counter(code, 0)
    with code.repeat(lambda: I1(1)):
        code.take_turn(thread, seen, spins)
        with code.builder.if_then(spins.get() > SPINS_BEFORE_SLEEP):
            code.sleep(thread)
            spins.set(0)
    code.finish()


def _write_finish(code: _Queue) -> ir.Function:
    seen, spins = Counter(code, 0), Counter(code, 0)
    with code.repeat(lambda: code.backlog() > 0):
        code.take_turn(code.integer(0), seen, spins)
    return code.finish()


def _write_send(code: _Queue, finish: ir.Function) -> None:
    command = Pointer(code, code.call_c(ctypes.pythonapi.PyBytes_AsString, code.parameters[1], returns=POINTER))
    work, size, backlog = command.word(1), command.word(2), code.backlog()
    waiting = code.choose(backlog > 0, (code.memory + WAITING).word(0), 0) + work
    worth_it = code.both(code.builder.or_(backlog > 0, work >= SMALLEST_QUEUED), code.read(code.field(THREADS)) > 1)
    fits = code.both(backlog < SLOTS, size < SLOT_BYTES, waiting < (code.memory + LIMIT).word(0))
    with code.builder.if_else(code.both(worth_it, fits)) as (later, now):
        with later:
            code.call("llvm.memcpy.p0.p0.i64", code.slot(SENT), command, size, I1(0))
            (code.memory + WAITING).store(waiting.value)
            code.update("add", code.memory + SENT, 1)
            code.wake((code.read(code.field(THREADS)) - 1).at_most(1))
        with now:
            code.call(finish)
            code.run(command, 0)
    _return_none(code)


def _write_settle(code: _Queue, finish: ir.Function) -> None:
    code.call(finish)
    _return_none(code)


def _return_none(code: _Queue) -> None:
    none = code.linked("none", id(None))
    code.call_c(ctypes.pythonapi.Py_IncRef, none.pointer())
    code.builder.ret(none.pointer().value)


def _as_builtin(address: int, convention: int) -> Any:
    """A Python function in CPython's own convention: ctypes would add a tenth to a small launch."""
    pointer, definition = ctypes.c_void_p, threads.lasting_memory(5 * WORD)
    name = definition + 4 * WORD  # an empty string
    (pointer * 4).from_address(definition)[:3] = [name, address, convention]
    return python_api("PyCFunction_NewEx", ctypes.py_object, pointer, pointer, pointer)(definition, None, None)


def _one_at_a_time(function: Callable[..., None]) -> Callable[..., None]:
    def locked(*arguments: Any) -> None:
        with settings.lock:
            function(*arguments)

    return function if getattr(sys, "_is_gil_enabled", lambda: True)() else locked


def _threads() -> ctypes.c_int64:
    return ctypes.c_int64.from_address(threads.control() + THREADS)


def retire_spare_workers() -> None:
    """Follow a fall in the thread count, before any job that was planned for fewer threads is sent."""
    if _threads().value > settings.thread_count():
        pool.settle()
        _threads().value = settings.thread_count()


@functools.cache
def sender() -> Callable[[bytes], None]:
    """Start the workers, and give the function that takes a command.

    The GIL stays held in it. Releasing it would let any busy Python thread stall a step for milliseconds at a time,
    and holding it is what makes the queue safe to use from several threads. Without a GIL, a lock does that.
    """
    memory, module, pointer = threads.lasting_memory(FIRST_SLOT + SLOTS * SLOT_BYTES), ir.Module(), ctypes.c_void_p
    _write_serve(_Queue(module, "serve", "i", memory))
    finish = _write_finish(_Queue(module, "finish", "", memory))
    _write_send(_Queue(module, "send", "pp", memory, POINTER), finish)
    _write_settle(_Queue(module, "settle", "pp", memory, POINTER), finish)
    serve, send, settle = target.load(module, target.current(), "serve", "send", "settle")
    limit = ctypes.c_int64.from_address(memory + LIMIT)

    def start_workers() -> None:
        ctypes.memset(threads.control(), 0, threads.control_bytes())
        ctypes.memset(memory, 0, FIRST_SLOT)
        _threads().value = settings.thread_count()
        for thread in range(1, settings.thread_count()):
            limit.value = MOST_WAITING
            lock = python_api("PyThread_allocate_lock", pointer)()
            python_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
            ctypes.c_int64.from_address(threads.control() + thread * THREAD_STRIDE + LOCK).value = lock
            python_api("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(serve, thread)

    def close() -> None:
        """The interpreter is about to free the memory that commands write to."""
        limit.value = 0
        pool.settle()

    start_workers()
    settle_numpy, pool.settle = pool.settle, _one_at_a_time(_as_builtin(settle, METH_NOARGS))
    settle_numpy()  # which leaves nothing pending from now on
    atexit.register(close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=pool.settle, after_in_child=start_workers)
    return cast(Callable[[bytes], None], _one_at_a_time(_as_builtin(send, METH_O)))
