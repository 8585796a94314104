"""Fills each block of the pool with NaN before it is used, to expose reads of unwritten memory.

On `llvm` the filling is a command like any other, so it does not wait for the queue.
"""

import functools
import struct

from ttml.device import settings
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.pool import pool

if settings.has_llvmlite():
    from llvmlite import ir

    from ttml.device.engines.llvm import commands, target
    from ttml.device.engines.llvm.code import I1, Code

least_work = 0
"""What a filling counts as in the queue. From `SMALLEST_QUEUED` up it is queued, and so are the launches behind it."""


@functools.cache
def _filler():
    code = Code(ir.Module(), "entry", "pi")
    arguments = code.parameters[0]
    code.call("llvm.memset.p0.i64", arguments.word(0).pointer(), ir.IntType(8)(-1), arguments.word(1), I1(0))
    with settings.lock:
        entry, send = target.load(code.finish().module, target.current(), "entry")[0], commands.sender()
    command = struct.Struct(f"{commands.HEADER}qq")
    return lambda address, size: send(command.pack(entry, max(size, least_work), command.size, address, size))


def _fill(block):
    if settings.current().engine == "llvm":
        _filler()(block.address, block.memory.size)
    else:
        pool.settle()
        block.memory.fill(0xFF)
    return block


def install():
    """For buffers, and for the scratch memory that an engine takes itself."""
    make, take = Buffer.__init__, pool.take

    def poisoned(buffer, spec):
        make(buffer, spec)
        _fill(buffer.block)

    Buffer.__init__, pool.take = poisoned, lambda size: _fill(take(size))
