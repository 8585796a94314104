"""Products of vectors and matrices, and Einstein sums, all made of `matmul_op`."""

import math
import re
from collections import Counter
from typing import Any

from ttml.autograd.tensor import Tensor
from ttml.device.runtime.settings import planner
from ttml.device.tensor.strides import Sizes
from ttml.ops import binary, reductions
from ttml.ops.matmul import matmul_op
from ttml.ops.operands import Operand, raw, shape_of
from ttml.ops.reshape import reshape
from ttml.ops.views import diagonal, permute, transpose

__all__ = ["bmm", "einsum", "matmul", "mm", "outer"]

Labels = list[str]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def matmul(input: Operand, other: Operand, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """input @ other, for vectors, matrices and broadcast batches of them."""
    left, right = shape_of("matmul", input), shape_of("matmul", other)
    if len(left) != 1 != len(right):
        return matmul_op(input, other, transpose_a, transpose_b)
    rows = reshape(input, (1, *left)) if len(left) == 1 else input
    columns = reshape(other, (1, *right)) if len(right) == 1 else other
    product = matmul_op(rows, columns, transpose_a and len(left) != 1, transpose_b or len(right) == 1)
    *batch, height, width = product.shape
    return reshape(product, batch + [height] * (len(left) != 1) + [width] * (len(right) != 1))


def _of_rank(op: str, rank: int, input: Operand, mat2: Operand) -> Tensor:
    left, right = shape_of(op, input), shape_of(op, mat2)
    if not len(left) == len(right) == rank or left[:-2] != right[:-2]:
        raise ValueError(f"{op}: shapes {left} and {right} must have rank {rank} and one batch; matmul broadcasts")
    return matmul_op(input, mat2)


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
    return binary.mul(reshape(input, (*left, 1)), vec2)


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
        return reshape(_arranged(tensor, labels, batch + free + inner), shape)

    left, right = matrices(a, a_labels, a_sizes, rows), matrices(b, b_labels, b_sizes, columns)
    product = matmul_op(left, right, transpose_b=True) if inner else binary.mul(left, transpose(right, -1, -2))
    shape = [*product.shape[:-2], *(a_sizes[n] for n in rows), *(b_sizes[n] for n in columns)]
    return reshape(product, shape), batch + rows + columns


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
