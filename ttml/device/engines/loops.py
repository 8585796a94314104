"""The fewest and longest loops that do a job, for the two fast engines."""

from collections.abc import Sequence
from dataclasses import replace

from ttml.device.kernels.jobs import KernelJob, MatmulJob
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes, memory_order, merge_axes


def merged_kernel(job: KernelJob) -> KernelJob:
    """The same job with its axes merged: groups (if it reduces across rows), one or more of rows, and the row."""
    specs = [spec for spec in (*job.operands, *job.outputs) if spec]
    axes = tuple(range(len(job.shape)))
    if job.graph.is_pointwise:
        sections = [(), memory_order(job.outputs[0].strides)]
    elif job.graph.find("reduce_column"):
        sections = [axes[: job.groups], axes[job.groups : -1], axes[-1:]]
    else:
        sections = [axes[:-1], axes[-1:]]
    parts = [
        merge_axes([job.shape[axis] for axis in section], [[s.strides[axis] for axis in section] for s in specs])
        for section in sections
    ]
    if job.graph.is_pointwise and len(parts[1][0]) > 1:
        del parts[0]
    groups = len(parts[0][0]) if len(parts) == 3 and job.groups else 0
    if len(parts) == 3 and not groups:
        del parts[0]
    shape: Sizes = sum((sizes for sizes, _ in parts), ())
    views = iter(spec.view(shape, sum((steps[n] for _, steps in parts), ())) for n, spec in enumerate(specs))
    operands = tuple(spec and next(views) for spec in job.operands)
    return replace(job, shape=shape, operands=operands, outputs=tuple(views), groups=groups)


def merged_matmul(job: MatmulJob) -> MatmulJob:
    """The same job with its batch axes merged, and folded into the rows where all share the right operand."""
    by_row = [spec for spec in (job.a, job.out, job.bias) if spec]
    rows_of_b = (*job.b.strides[:-2], 0)
    sizes, steps = merge_axes(job.out.shape[:-1], [rows_of_b, *(spec.strides[:-1] for spec in by_row)])
    if steps[0][-1]:  # single rows, each with a right operand of its own
        sizes, steps = (*sizes, 1), [(*each, 0) for each in steps]

    def view(spec: Spec, strides: Sizes) -> Spec:
        return spec.view((*sizes, spec.shape[-1]), (*strides, spec.strides[-1]))

    a, out, *bias = map(view, by_row, steps[1:])
    b = job.b.view((*sizes[:-1], *job.b.shape[-2:]), (*steps[0][:-1], *job.b.strides[-2:]))
    return replace(job, a=a, b=b, out=out, bias=bias[0] if bias else None)


def permuted_kernel(job: KernelJob, order: Sequence[int]) -> KernelJob:
    """A pointwise job with its loops nested in another order."""
    operands = tuple(spec and spec.permuted(order) for spec in job.operands)
    outputs = tuple(spec.permuted(order) for spec in job.outputs)
    return replace(job, shape=tuple(job.shape[axis] for axis in order), operands=operands, outputs=outputs)
