"""A language model of stacked LSTM layers."""

from benchmarks.models.functional import Array, Parameters, Shapes, Spelling
from benchmarks.workloads import Workload

WEIGHTS = ("input", "state", "input_bias", "state_bias")


def parameter_shapes(workload: Workload) -> Shapes:
    size = workload.size
    assert size is not None
    layer = {name: (4 * size.width,) if "bias" in name else (4 * size.width, size.width) for name in WEIGHTS}
    layers = {f"{n}_{name}": shape for n in range(size.blocks) for name, shape in layer.items()}
    return layers | dict.fromkeys(("tokens", "head"), (size.vocabulary, size.width))


def logits(ops: Spelling, workload: Workload, p: Parameters, ids: Array) -> Array:
    assert workload.size is not None
    layers = [[p[f"{n}_{name}"] for name in WEIGHTS] for n in range(workload.size.blocks)]
    return ops.linear(ops.lstm(ops.embedding(ids, p["tokens"]), layers), p["head"])
