"""A transformer whose MLPs are mixtures of experts.

Each expert has room for a fixed number of tokens and drops any more, so that no shape depends on the data and every
compiler can take the whole model.
"""

import math

from benchmarks.models.functional import Array, Parameters, Shapes, Spelling
from benchmarks.workloads import Workload

EXPERTS, CHOSEN = 8, 2
CAPACITY_FACTOR = 1.25  # an expert's room, over an even share


def parameter_shapes(workload: Workload) -> Shapes:
    size = workload.size
    assert size is not None
    width = size.width
    block: Shapes = dict.fromkeys(("query", "key", "value", "out"), (width, width))
    block |= {"router": (EXPERTS, width), "up": (EXPERTS, width, 2 * width), "down": (EXPERTS, 2 * width, width)}
    block |= {"attention_gamma": (width,), "experts_gamma": (width,)}
    shapes = {f"{n}_{name}": shape for n in range(size.blocks) for name, shape in block.items()}
    return shapes | {"tokens": (size.vocabulary, width), "positions": (size.context, width), "gamma": (width,)}


def mixture(ops: Spelling, x: Array, router: Array, up: Array, down: Array) -> Array:
    tokens, width = x.shape
    room = math.ceil(CAPACITY_FACTOR * CHOSEN * tokens / EXPERTS)
    scores, chosen = ops.top_k(ops.linear(x, router), CHOSEN)
    picks = chosen[..., None] == ops.arange(EXPERTS)
    earlier = (picks.reshape(-1, EXPERTS).cumsum(0).reshape(picks.shape) * picks).sum(-1) - 1  # at the same expert
    fits = earlier < room
    slots = (chosen * room + earlier * fits).reshape(-1)
    sent = ops.add_rows(EXPERTS * room, slots, (x[:, None] * fits[..., None]).reshape(-1, width))
    results = (ops.relu(sent.reshape(EXPERTS, room, width) @ up) @ down).reshape(-1, width)
    returned = ops.embedding(slots, results).reshape(tokens, CHOSEN, width)
    return (returned * (ops.softmax(scores) * fits)[..., None]).sum(1)


def logits(ops: Spelling, workload: Workload, p: Parameters, ids: Array) -> Array:
    size = workload.size
    assert size is not None
    x = ops.embedding(ids, p["tokens"]) + p["positions"]
    for n in range(size.blocks):
        h = ops.rms_norm(x, p[f"{n}_attention_gamma"])
        parts = (ops.linear(h, p[f"{n}_{name}"]) for name in ("query", "key", "value"))
        attended = ops.attend(*(each.reshape(*ids.shape, size.heads, size.head_size) for each in parts))
        x = x + ops.linear(attended.reshape(x.shape), p[f"{n}_out"])
        h = ops.rms_norm(x, p[f"{n}_experts_gamma"]).reshape(-1, size.width)
        x = x + mixture(ops, h, p[f"{n}_router"], p[f"{n}_up"], p[f"{n}_down"]).reshape(x.shape)
    return ops.linear(ops.rms_norm(x, p["gamma"]), p["tokens"])
