"""Replaces parts of a kernel's graph by nodes that take NumPy fewer passes. `functions` has the code of each."""

import functools
import math
from dataclasses import replace

import numpy as np

from ttml.device.engines.numpy.steps import Steps
from ttml.device.kernels.jobs import KernelJob, Source
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.numerics.dtypes import BFLOAT16, Array

SMALLEST_REWRITTEN = 4096  # elements: fewer do not repay a table, or a look at where a mask begins
LOOKUP_COST = 14  # in plain ufunc calls
_COSTS = dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"), 8)
_COSTS |= {"where": 3, "divide": 2, "sqrt": 2, "view": 0, "constant": 0, "input": 0}


def _table(formula: Node, source: Node) -> Array:
    every = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    table = np.empty(every.shape, formula.dtype)
    Steps(Graph((formula,)), every.shape, 0, [source], [], [every, table]).run([], [every, table])
    return table


def _with_lookups(graph: Graph, narrow: frozenset[int]) -> Graph:
    """A bfloat16 has only 65,536 values, so a costly function of just one is a `lookup`, with the same result."""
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


def _fused(node: Node, graph: Graph, columns: frozenset[int]) -> tuple[str, tuple[Node, ...]]:
    """The op and arguments that do the work of `node`, and if they can, of its first argument too."""
    first = node.args[0] if node.args else node
    sums_products = (node.op, first.op) == ("reduce_row", "multiply") and node.detail == "add"
    if sums_products and node.dtype.kind == "f" and graph.uses[first] == 1 and all(arg.wide for arg in first.args):
        return node.op, first.args  # a dot product
    if (node.op, first.op) == ("where", "less_equal"):
        column, last = first.args
        if column.op == "input" and column.detail in columns and not last.wide and node.args[2].op == "constant":
            return "where_up_to", (*first.args, *node.args[1:])
    return node.op, node.args


@functools.lru_cache(256)
def _rewritten(graph: Graph, narrow: frozenset[int], columns: frozenset[int]) -> Graph:
    graph, new = _with_lookups(graph, narrow), dict[Node, Node]()
    for node in graph.nodes:
        op, args = _fused(node, graph, columns)
        new[node] = replace(node, op=op, args=tuple(new[arg] for arg in args))
    return Graph(tuple(new[output] for output in graph.outputs))


def quickest_graph(job: KernelJob) -> Graph:
    narrow, columns = set(), set()  # the operands that are bfloat16, and those that count along the row
    for number, (source, spec) in enumerate(zip(job.sources, job.operands, strict=True)):
        if spec and math.prod(job.shape) >= SMALLEST_REWRITTEN:
            if spec.dtype is BFLOAT16 and spec.storage != np.float64:
                narrow.add(number)
            if source is Source.INDEX and spec.strides[-1] == 1 and not any(spec.compact().strides[:-1]):
                columns.add(number)
    return _rewritten(job.graph, frozenset(narrow), frozenset(columns))
