"""The instructions for each op of a kernel's graph, with NumPy's results at the edges."""

from collections.abc import Callable, Sequence

from llvmlite import ir

from ttml.device.engines.llvm import vectors
from ttml.device.engines.llvm.code import F32, I32, Code, Value, Variable
from ttml.device.engines.llvm.vectors import DType, constant
from ttml.device.kernels.tracing import Graph, Node

_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_FLOAT_INSTRUCTIONS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg"}
_FLOAT_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "rint", "trunc", "copysign")} | {
    "absolute": "fabs"
}
_INTEGER_INSTRUCTIONS = {"add": "add", "subtract": "sub", "multiply": "mul"}
_INTEGER_INSTRUCTIONS |= {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"}


def intrinsic(code: Code, name: str, *values: Value) -> Value:
    return code.call(f"llvm.{name}.{vectors.suffix(values[0].type)}", *values, returns=values[0].type)


def apply(code: Code, op: str, dtype: DType, *values: Value) -> Value:
    """The ufunc `op` on vectors of `dtype`."""
    builder = code.builder
    compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed}.get(dtype.kind, builder.icmp_unsigned)
    if op in _COMPARISONS:
        return compare(_COMPARISONS[op], *values)
    if op == "not_equal":
        return (builder.fcmp_unordered if dtype.kind == "f" else compare)("!=", *values)
    if op in ("maximum", "minimum"):
        a, b = values[::-1] if isinstance(values[1], ir.Constant) else values
        better = builder.select(compare(">" if op == "maximum" else "<", a, b), a, b)  # keeps a NaN in b
        may_be_nan = dtype.kind == "f" and not (isinstance(a, ir.Constant) and a.constant[0] == a.constant[0])
        return builder.select(builder.fcmp_unordered("!=", a, a), a, better) if may_be_nan else better
    if op in ("floor_divide", "remainder"):
        return _divmod(code, dtype, *values)[op == "remainder"]
    if dtype.kind != "f":
        return _integer(code, op, dtype, *values)
    if op in _FLOAT_INSTRUCTIONS:
        return getattr(builder, _FLOAT_INSTRUCTIONS[op])(*values)
    return intrinsic(code, _FLOAT_INTRINSICS[op], *values) if op in _FLOAT_INTRINSICS else _library(code, op, values)


def _integer(code: Code, op: str, dtype: DType, a: Value, b: Value = None) -> Value:
    builder, zero = code.builder, constant(a.type, 0)
    if op in _INTEGER_INSTRUCTIONS:
        return getattr(builder, _INTEGER_INSTRUCTIONS[op])(a, b)
    if op == "invert":
        return builder.xor(a, constant(a.type, -1))
    if op == "negative":
        return builder.sub(zero, a)
    if op == "absolute":
        return builder.select(apply(code, "less", dtype, a, zero), builder.sub(zero, a), a)
    # LLVM leaves a shift by the width or more undefined; NumPy shifts everything out.
    top = constant(a.type, a.type.element.width - 1)
    within = builder.icmp_unsigned("<=", b, top)
    if op == "right_shift" and dtype.kind == "i":
        return builder.ashr(a, builder.select(within, b, top))
    return builder.select(within, (builder.shl if op == "left_shift" else builder.lshr)(a, b), zero)


def _divmod(code: Code, dtype: DType, a: Value, b: Value) -> tuple[Value, Value]:
    """Python's rule: the remainder has the divisor's sign. An integer divided by zero gives zeros."""
    builder, zero, one = code.builder, constant(a.type, 0), constant(a.type, 1)

    def do(op: str, *values: Value) -> Value:
        return apply(code, op, dtype, *values)

    by_zero = do("equal", b, zero)
    if dtype.kind == "f":
        rest = builder.frem(a, b)
        quotient = builder.select(by_zero, do("divide", a, b), do("rint", do("divide", do("subtract", a, rest), b)))
    else:  # the CPU traps on a zero divisor, and on the lowest integer divided by -1
        unsafe = builder.or_(by_zero, do("equal", b, constant(a.type, -1))) if dtype.kind == "i" else by_zero
        divided = (builder.sdiv if dtype.kind == "i" else builder.udiv)(a, builder.select(unsafe, one, b))
        quotient = builder.select(unsafe, do("multiply", a, b), divided)
        rest = builder.select(unsafe, zero, do("subtract", a, do("multiply", divided, b)))
    wrong_sign = builder.and_(do("not_equal", rest, zero), builder.xor(do("less", rest, zero), do("less", b, zero)))
    return (
        builder.select(wrong_sign, do("subtract", quotient, one), quotient),
        builder.select(wrong_sign, do("add", rest, b), rest),
    )


def _library(code: Code, op: str, values: Sequence[Value]) -> Value:
    """The C library's function, a lane at a time."""
    builder, kind = code.builder, values[0].type
    name = ("pow" if op == "power" else op) + ("f" if kind.element == F32 else "")
    result = Variable(code, kind(ir.Undefined))
    with code.count(0, kind.count) as lane:
        scalar = code.call(name, *(builder.extract_element(each, lane.value) for each in values), returns=kind.element)
        result.set(builder.insert_element(result.get(), scalar, lane.value))
    return result.get()


def fold(code: Code, op: str, dtype: DType, value: Value) -> Value:
    """Combine a vector's lanes into one, in a fixed order."""
    while (half := value.type.count // 2) > 0:
        halves = (code.shuffle(value, value, range(start, start + half)) for start in (0, half))
        value = apply(code, op, dtype, *halves)
    return value


class Evaluator:
    """Writes each node once, after its arguments. A value that is the same along the row stays in one lane.

    `supplied` is asked first: it gives the value of inputs, reductions and whatever else it has, and otherwise None.
    """

    def __init__(self, code: Code, graph: Graph, supplied: Callable[[Node], Value | None]) -> None:
        self.code, self.graph, self.supplied = code, graph, supplied
        self.values: dict[Node, Value] = {}

    def __call__(self, node: Node, lanes: int | None = None) -> Value:
        stack = [node]  # not recursion: a kernel may be thousands of steps deep
        while stack:
            top = stack[-1]
            if top not in self.values and (given := self.supplied(top)) is not None:
                self.values[top] = given
            if top in self.values:
                stack.pop()
            elif waiting := [arg for arg in self._arguments(top) if arg not in self.values]:
                stack.append(waiting[0])
            else:
                self.values[top] = self._compute(top)
        return self.values[node] if lanes is None else self._widened(node, lanes)

    def _widened(self, node: Node, lanes: int) -> Value:
        if node.op == "constant":
            return constant(vectors.vector_type(node.dtype, lanes), node.detail)
        return self.code.splat(self.values[node], lanes)

    def _fused_product(self, node: Node) -> Node | None:
        """A product that only this sum uses. Fusing a shared one would round it differently in each place."""
        if node.op not in ("add", "subtract") or node.dtype.kind != "f":
            return None
        return next((arg for arg in node.args if arg.op == "multiply" and self.graph.uses[arg] == 1), None)

    def _arguments(self, node: Node) -> Sequence[Node]:
        product = self._fused_product(node)
        return [*product.args, node.args[node.args[0] is product]] if product else node.args

    def _compute(self, node: Node) -> Value:
        code, builder, arguments = self.code, self.code.builder, self._arguments(node)
        lanes = max((self.values[arg].type.count for arg in arguments), default=1)
        values = [self._widened(arg, lanes) for arg in arguments]
        if product := self._fused_product(node):
            if node.op == "subtract":
                negated = 2 if node.args[0] is product else 1
                values[negated] = builder.fneg(values[negated])
            return intrinsic(code, "fmuladd", *values)
        match node.op:
            case "constant":
                return self._widened(node, 1)
            case "cast":
                return vectors.cast(code, values[0], arguments[0].dtype, node.dtype)
            case "view" if "b" in (arguments[0].dtype.kind, node.dtype.kind):  # here a bool is one bit, not a byte
                return vectors.cast(code, values[0], arguments[0].dtype, node.dtype)
            case "view":
                return builder.bitcast(values[0], vectors.vector_type(node.dtype, lanes))
            case "where":
                return builder.select(*values)
            case "rarely":
                needed, fast, *rest = values
                result = Variable(code, fast)
                with builder.if_then(
                    builder.extract_element(fold(code, "maximum", arguments[0].dtype, needed), I32(0))
                ):
                    result.set(builder.select(needed, apply(code, node.detail, node.dtype, *rest), fast))
                return result.get()
        return apply(code, node.op, arguments[0].dtype, *values)
