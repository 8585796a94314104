"""ResNet-18 for small images: it starts with one 3x3 convolution, and no pooling."""

import itertools

from benchmarks.models.functional import Array, Parameters, Shapes, Spelling
from benchmarks.workloads import CLASSES, Workload

WIDTHS = (64, 64, 64, 128, 128, 256, 256, 512, 512)  # after the stem, and after each block


def parameter_shapes(workload: Workload) -> Shapes:
    filters = {"stem": (WIDTHS[0], workload.image[0], 3, 3)}
    for n, (before, after) in enumerate(itertools.pairwise(WIDTHS)):
        filters |= {f"{n}_first": (after, before, 3, 3), f"{n}_second": (after, after, 3, 3)}
        filters |= {f"{n}_shortcut": (after, before, 1, 1)} if after != before else {}
    norms = {f"{name}_{part}": shape[:1] for name, shape in filters.items() for part in ("gamma", "beta")}
    return {**filters, **norms, "head": (CLASSES, WIDTHS[-1]), "head_bias": (CLASSES,)}


def logits(ops: Spelling, workload: Workload, p: Parameters, images: Array) -> Array:
    def layer(name: str, x: Array, stride: int = 1) -> Array:
        return ops.batch_norm(ops.conv(x, p[name], stride), p[f"{name}_gamma"], p[f"{name}_beta"])

    x = ops.relu(layer("stem", ops.images(images)))
    for n, (before, after) in enumerate(itertools.pairwise(WIDTHS)):
        stride = after // before
        change = layer(f"{n}_second", ops.relu(layer(f"{n}_first", x, stride)))
        x = ops.relu(change + (layer(f"{n}_shortcut", x, stride) if after != before else x))
    return ops.linear(ops.mean_pixel(x), p["head"]) + p["head_bias"]
