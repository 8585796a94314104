"""A bfloat16 has only 65,536 values, so a long formula of one is looked up instead, with the same result."""

import functools
from dataclasses import replace

import numpy as np

from ttml.device.engines.numpy.steps import Steps
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.numerics.dtypes import Array

LOOKUP_COST = 9  # in plain ufunc calls
_COSTS = dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"), 8)
_COSTS |= {"where": 3, "divide": 2, "sqrt": 2, "view": 0, "constant": 0, "input": 0}


def _table(formula: Node, source: Node) -> Array:
    every = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    table = np.empty(every.shape, formula.dtype)
    with np.errstate(all="ignore"):
        Steps(Graph((formula,)), every.shape, 0, [source], [every, table]).run([every, table])
    return table


@functools.lru_cache(256)
def with_lookups(graph: Graph, narrow: frozenset[int]) -> Graph:
    """`graph` with a `lookup` node for each costly function of just one of the bfloat16 operands numbered `narrow`."""
    sources: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        opaque = node.op in ("input", "width", "reduce_row", "reduce_column")
        sources[node] = frozenset([node]) if opaque else frozenset().union(*(sources[arg] for arg in node.args))
    edges = {arg for node in graph.nodes for arg in node.args if sources[arg] != sources[node]} | set(graph.outputs)
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = replace(node, args=tuple(new[arg] for arg in node.args))
        if node in edges and len(sources[node]) == 1:
            (source,) = sources[node]
            eligible = source.op == "input" and source.detail in narrow and source.dtype == np.float32
            if eligible and sum(_COSTS.get(step.op, 1) for step in Graph((node,)).nodes) > LOOKUP_COST:
                new[node] = replace(node, op="lookup", args=(new[source],), detail=_table(node, source))
    return Graph(tuple(new[output] for output in graph.outputs))
