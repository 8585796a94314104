"""Loops, variables and index arithmetic on top of llvmlite's IR builder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()
WORD = 8  # bytes in each field of an argument block

Value = Any  # one of llvmlite's, which has no type annotations


def _binary(instruction: str, reflected: bool = False) -> Callable[[Int, Int | int], Int]:
    def method(self: Int, other: Int | int) -> Int:
        operands = [self.value, self.code.integer(other).value]
        return Int(self.code, getattr(self.code.builder, instruction)(*operands[:: -1 if reflected else 1]))

    return method


def _comparison(symbol: str) -> Callable[[Int, Int | int], Value]:
    return lambda self, other: self.code.builder.icmp_signed(symbol, self.value, self.code.integer(other).value)


class Int:
    """A 64-bit integer in generated code."""

    def __init__(self, code: Code, value: Value) -> None:
        self.code, self.value = code, value

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")
    __lt__, __gt__, __ge__ = map(_comparison, ("<", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def at_most(self, other: Int | int) -> Int:
        return self.code.choose(self < other, self, other)

    def pointer(self) -> Pointer:
        return Pointer(self.code, self.code.builder.inttoptr(self.value, POINTER))


class Pointer:
    """An address in generated code. Adding to it counts bytes."""

    def __init__(self, code: Code, value: Value) -> None:
        self.code, self.value = code, value

    def __add__(self, offset: Int | int) -> Pointer:
        return Pointer(self.code, self.code.builder.gep(self.value, [self.code.integer(offset).value], source_etype=I8))

    def load(self, kind: ir.Type) -> Value:
        return self.code.builder.load(self.value, typ=kind, align=1)

    def store(self, value: Value) -> None:
        self.code.builder.store(value, self.value, align=1)

    def word(self, number: Int | int) -> Int:
        return Int(self.code, (self + number * WORD).load(I64))


class Variable:
    def __init__(self, code: Code, initial: Value) -> None:
        self.code, self.kind = code, initial.type
        with code.builder.goto_entry_block():
            self._slot = code.builder.alloca(self.kind)
        self.set(initial)

    def get(self) -> Value:
        return self.code.builder.load(self._slot)

    def set(self, value: Value) -> None:
        self.code.builder.store(value, self._slot)


class Counter:
    """An integer variable."""

    def __init__(self, code: Code, initial: Int | int) -> None:
        self._variable = Variable(code, code.integer(initial).value)

    def get(self) -> Int:
        return Int(self._variable.code, self._variable.get())

    def set(self, value: Int | int) -> None:
        self._variable.set(self._variable.code.integer(value).value)


class Code:
    """One function being written. `signature` has a letter for each parameter: p for a Pointer, i for an Int."""

    def __init__(self, module: ir.Module, name: str, signature: str, returns: ir.Type = VOID) -> None:
        kinds = [POINTER if letter == "p" else I64 for letter in signature]
        self.function = ir.Function(module, ir.FunctionType(returns, kinds), name)
        self.function.attributes.add("nounwind")
        entry, body = self.function.append_basic_block(), self.function.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.parameters: list[Any] = [(Int if arg.type == I64 else Pointer)(self, arg) for arg in self.function.args]

    def finish(self) -> ir.Function:
        self.builder.ret_void()
        return self.function

    def integer(self, value: Int | int) -> Int:
        return value if isinstance(value, Int) else Int(self, I64(value))

    def linked(self, name: str, address: int) -> Int:
        """An address in this process. The code holds only its name, so that another process can use the code too."""
        module, symbol = self.function.module, f"ttml_{name}"
        binding.add_symbol(symbol, address)
        return Int(
            self, self.builder.ptrtoint(module.globals.get(symbol) or ir.GlobalVariable(module, I8, symbol), I64)
        )

    def choose(self, condition: Value, chosen: Int | int, otherwise: Int | int) -> Int:
        return Int(self, self.builder.select(condition, self.integer(chosen).value, self.integer(otherwise).value))

    def both(self, first: Value, *others: Value) -> Value:
        return self.builder.and_(first, self.both(*others)) if others else first

    def stack(self, size: int) -> Pointer:
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(I64, size // WORD)
        return Int(self, self.builder.ptrtoint(slot, I64)).pointer()

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A `while` loop."""
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition(), body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def count(self, start: Int | int, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
        """A `for` loop, with its test at the bottom as the code generator likes it."""
        counter = Counter(self, start)
        body, after = self.function.append_basic_block(), self.function.append_basic_block()
        self.builder.cbranch(counter.get() < stop, body, after)
        self.builder.position_at_end(body)
        index = counter.get()
        yield index
        following = index + step
        counter.set(following)
        self.builder.cbranch(following < stop, body, after)
        self.builder.position_at_end(after)

    def call(self, function: Any, *arguments: Any, returns: ir.Type = VOID) -> Value:
        """Call a function of this module, one that is known by name, or the one at an address."""
        values = [self._value(each) for each in arguments]
        kind = ir.FunctionType(returns, [value.type for value in values])
        module = self.function.module
        if isinstance(function, str):
            function = module.globals.get(function) or ir.Function(module, kind, function)
        elif not isinstance(function, ir.Function):
            function = self.builder.inttoptr(self.integer(function).value, kind.as_pointer())
        return self.builder.call(function, values)

    def _value(self, argument: Any) -> Value:
        if isinstance(argument, Int | Pointer):
            return argument.value
        return argument if isinstance(argument, ir.Value) else I64(argument)

    def prefetch(self, place: Pointer) -> None:
        """Ask for a cache line. It is a hint, not an access, so any address will do."""
        self.call("llvm.prefetch.p0", place, I32(0), I32(2), I32(1))

    def shuffle(self, first: Value, second: Value, order: Sequence[int]) -> Value:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), list(order)))

    def splat(self, value: Value, lanes: int) -> Value:
        """A vector of `lanes` from a scalar or a one-lane vector. One that has `lanes` already is returned."""
        if not isinstance(value.type, ir.VectorType):
            value = self.builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, I32(0))
        return value if value.type.count == lanes else self.shuffle(value, value, [0] * lanes)

    def locate(self, number: Int, table: Pointer, axes: Int, operands: int) -> tuple[Int, list[Int]]:
        """Unravel `number` over `axes` entries of `table`, innermost first, each a size and then `operands` strides.

        Gives the index along the innermost axis, and each operand's offset.
        """
        left, offsets = Counter(self, number), [Counter(self, 0) for _ in range(operands)]
        with self.count(0, axes) as axis:
            entry = table + axis * ((operands + 1) * WORD)
            size, outer = entry.word(0), left.get()
            left.set(outer // size)
            index = outer - left.get() * size
            for operand, offset in enumerate(offsets, 1):
                offset.set(offset.get() + index * entry.word(operand))
        return number % table.word(0), [offset.get() for offset in offsets]
