"""Products of vectors and matrices, the linear layer, and Einstein sums."""

import functools
import math
import re
from collections import Counter
from typing import Any

from ttml import device
from ttml.autograd.recording import record_bilinear
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.jobs import Plan
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.ops.linalg import autocast, integer_matmul, linear_operands, plan_linear, plan_product, summed_outer
from ttml.device.ops.linalg import matmul as device_matmul
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes
from ttml.ops import elementwise, reductions
from ttml.ops.operands import Operand, as_tensor, optional, raw, shape_of
from ttml.ops.views import diagonal, permute, reshaped, transpose, view_reshaped

__all__ = ["bmm", "einsum", "linear", "matmul", "mm", "outer"]


def product(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """a @ b on the last two axes, either transposed first, with the batch axes broadcast."""
    x, y = raw("matmul", a), raw("matmul", b)
    if not (x.spec.is_float or y.spec.is_float):
        return Tensor(integer_matmul(x, y, transpose_a, transpose_b))
    plan, functions = _plan_product(x.spec, y.spec, transpose_a, transpose_b)
    if plan:
        return record_bilinear("matmul", launch(plan, (x, y, None))[0], (a, b, None), x, y, functions)
    x, y = autocast(x, y)
    return record_bilinear("matmul", device_matmul(x, y, transpose_a, transpose_b), (a, b, None), x, y, functions)


@planner
def _plan_product(a: Spec, b: Spec, transpose_a: bool, transpose_b: bool) -> tuple[Plan | None, Any]:
    """The plan, unless an operand may need a cast, and the functions of `record_bilinear`.

    The gradients of an operand that serves several batches are float32, to be added before they are rounded.
    """

    def of_a(grad: device.Tensor, y: device.Tensor) -> device.Tensor:
        dtype = a.dtype if a.shape[:-2] == grad.spec.shape[:-2] else FLOAT32
        if transpose_a:
            return device_matmul(y, grad, transpose_b, True, dtype=dtype)
        return device_matmul(grad, y, False, not transpose_b, dtype=dtype)

    def of_b(grad: device.Tensor, x: device.Tensor) -> device.Tensor:
        shared = b.shape[:-2] != grad.spec.shape[:-2]
        if shared and not transpose_a and math.prod(b.shape[:-2]) == 1:  # one product, with no gradient per batch
            return summed_outer(grad, x, b.dtype) if transpose_b else summed_outer(x, grad, b.dtype)
        dtype = FLOAT32 if shared else b.dtype
        if transpose_b:
            return device_matmul(grad, x, True, transpose_a, dtype=dtype)
        return device_matmul(x, grad, not transpose_a, False, dtype=dtype)

    plan = plan_product(a, b, transpose_a, transpose_b) if a.dtype is b.dtype else None
    return plan, (lambda x, y: device_matmul(x, y, transpose_a, transpose_b), of_a, of_b)


@functools.cache
def _linear_functions(weight: DataType) -> Any:
    return lambda x, w: device_matmul(x, w, transpose_b=True), device_matmul, lambda g, x: summed_outer(g, x, weight)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for `weight` [out, in]."""
    x, stored, b = raw("linear", input), raw("linear", weight), None if bias is None else raw("linear", bias)
    if not special and (direct := plan_linear(x.spec, stored.spec, b.spec if b else None)):
        w = stored if direct[1] is stored.spec else view_of(stored, direct[1])
        (y,) = launch(direct[0], (x, w, b))
    elif len(shape := x.spec.shape) == 1:
        row = linear(view_reshaped(as_tensor("linear", input), (1, *shape)), weight, bias)
        return view_reshaped(row, row.shape[1:])
    else:
        x, w, b = linear_operands(x, stored, b)
        y = device_matmul(x, w, transpose_b=True, bias=b)
    return record_bilinear("linear", y, (input, weight, bias), x, w, _linear_functions(stored.spec.dtype))


def linear_sum(input: Tensor, weight: Tensor, bias: Tensor | None, other: Tensor, other_weight: Tensor) -> Tensor:
    """`linear(input, weight, bias) + linear(other, other_weight)`, rounded once, so that a small term still counts."""
    x, w, b = linear_operands(raw("linear", input), raw("linear", weight), optional("linear", bias))
    u, v, _ = linear_operands(raw("linear", other), raw("linear", other_weight), None)
    y = device_matmul(x, w, transpose_b=True, bias=device_matmul(u, v, transpose_b=True, bias=b, dtype=FLOAT32))
    # The graph has each product as the bias of the next, and reads only the shape and dtype of the first's value.
    first = record_bilinear("linear", y, (other, other_weight, bias), u, v, _linear_functions(other_weight.dtype))
    return record_bilinear("linear", y, (input, weight, first), x, w, _linear_functions(weight.dtype))


Labels = list[str]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def matmul(input: Operand, other: Operand, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """input @ other, for vectors, matrices and broadcast batches of them."""
    left, right = shape_of("matmul", input), shape_of("matmul", other)
    if len(left) != 1 != len(right):
        return product(input, other, transpose_a, transpose_b)
    rows = reshaped(input, (1, *left)) if len(left) == 1 else input
    columns = reshaped(other, (1, *right)) if len(right) == 1 else other
    result = product(rows, columns, transpose_a and len(left) != 1, transpose_b or len(right) == 1)
    *batch, height, width = result.shape
    return reshaped(result, batch + [height] * (len(left) != 1) + [width] * (len(right) != 1))


def _of_rank(op: str, rank: int, input: Operand, mat2: Operand) -> Tensor:
    left, right = shape_of(op, input), shape_of(op, mat2)
    if not len(left) == len(right) == rank or (rank > 2 and left[0] != right[0]):
        raise ValueError(f"{op}: shapes {left} and {right} must have rank {rank} and one batch; matmul broadcasts")
    return product(input, mat2)


def mm(input: Operand, mat2: Operand) -> Tensor:
    """The product of two matrices."""
    return _of_rank("mm", 2, input, mat2)


def bmm(input: Operand, mat2: Operand) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _of_rank("bmm", 3, input, mat2)


def outer(input: Operand, vec2: Operand) -> Tensor:
    """The product of every element of one vector with every element of another."""
    left, right = shape_of("outer", input), shape_of("outer", vec2)
    if len(left) != 1 or len(right) != 1:
        raise ValueError(f"outer: shapes {left} and {right} must both be vectors")
    return elementwise.mul(reshaped(input, (*left, 1)), vec2)


def _labels(term: str, rank: int) -> Labels | None:
    """A label for each axis. Those under an ellipsis are numbered from the right, as they broadcast."""
    match = _TERM.fullmatch(term)
    hidden = rank - len(term.replace("...", ""))
    if not match or hidden < 0 or (hidden and not match[2]):
        return None
    return [*match[1], *map(str, range(-hidden, 0)), *match[3]]


@planner
def _parse(equation: str, shapes: tuple[Sizes, ...]) -> tuple[list[Labels], Labels]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    inputs = [labels for term, s in zip(terms, shapes, strict=False) if (labels := _labels(term, len(s))) is not None]
    if not len(terms) == len(inputs) == len(shapes):
        raise ValueError(f"einsum: {equation!r} needs a term for each of shapes {shapes}, with a letter an axis")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    hidden = sum(not label.isalpha() for label in counts) if "..." in wanted else 0
    output = _labels(wanted, len(wanted.replace("...", "")) + hidden)
    if output is None or len(set(output)) != len(output) or not set(output) <= set(counts):
        raise ValueError(f"einsum: the result of {equation!r} must name letters of the operands, each at most once")
    axes = [list(zip(labels, shape, strict=True)) for labels, shape in zip(inputs, shapes, strict=True)]
    for label in counts:
        found = [{size for name, size in each if name == label} for each in axes]
        if max(map(len, found)) > 1 or len(set().union(*found) - {1}) > 1:
            raise ValueError(f"einsum: the sizes of axis {label!r} in {equation!r} disagree among shapes {shapes}")
    return inputs, output


def _arranged(tensor: Tensor, labels: Labels, order: Labels) -> Tensor:
    return tensor if labels == order else permute(tensor, [labels.index(label) for label in order])


def _simplified(tensor: Tensor, labels: Labels, needed: set[str]) -> tuple[Tensor, Labels]:
    """Take the diagonal of repeated labels, and sum away those that nothing else needs."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        second = labels.index(repeated, first + 1)
        tensor = diagonal(tensor, 0, first, second)
        labels = [*(label for axis, label in enumerate(labels) if axis not in (first, second)), repeated]
    unneeded = [axis for axis, label in enumerate(labels) if label not in needed]
    return reductions.sum(tensor, unneeded) if unneeded else tensor, [label for label in labels if label in needed]


def _contracted(a: Tensor, a_labels: Labels, b: Tensor, b_labels: Labels, needed: set[str]) -> tuple[Tensor, Labels]:
    a_sizes, b_sizes = dict(zip(a_labels, a.shape, strict=True)), dict(zip(b_labels, b.shape, strict=True))
    shared = {label for label in a_labels if label in needed or a_sizes[label] == b_sizes.get(label)}
    a, a_labels = _simplified(a, a_labels, needed | shared)
    b, b_labels = _simplified(b, b_labels, needed | (shared - needed))
    batch = [label for label in a_labels if label in b_labels and label in needed]
    inner = [label for label in a_labels if label not in needed]
    rows, columns = [n for n in a_labels if n not in b_labels], [n for n in b_labels if n not in a_labels]

    def matrices(tensor: Tensor, labels: Labels, sizes: dict[str, int], free: Labels) -> Tensor:
        shape = [*(sizes[n] for n in batch), math.prod(sizes[n] for n in free), math.prod(sizes[n] for n in inner)]
        return reshaped(_arranged(tensor, labels, batch + free + inner), shape)

    left, right = matrices(a, a_labels, a_sizes, rows), matrices(b, b_labels, b_sizes, columns)
    result = product(left, right, transpose_b=True) if inner else elementwise.mul(left, transpose(right, -1, -2))
    shape = [*result.shape[:-2], *(a_sizes[n] for n in rows), *(b_sizes[n] for n in columns)]
    return reshaped(result, shape), batch + rows + columns


def einsum(equation: str, *operands: Operand) -> Tensor:
    """An Einstein sum, contracted from left to right."""
    given: Any = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    tensors = [each if isinstance(each, Tensor) else Tensor(raw("einsum", each)) for each in given]
    inputs, output = _parse(equation, tuple([each.shape for each in tensors]))
    result, labels = _simplified(tensors[0], inputs[0], set(output).union(*inputs[1:]))
    for number in range(1, len(tensors)):
        needed = set(output).union(*inputs[number + 1 :])
        other = _simplified(tensors[number], inputs[number], needed.union(labels))
        result, labels = _contracted(result, labels, *other, needed)
    return permute(result, [labels.index(label) for label in output])
