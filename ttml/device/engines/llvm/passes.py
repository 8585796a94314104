"""Splits a kernel into passes over the row: each reduction along it ends one."""

import functools
from dataclasses import dataclass

from ttml.device.kernels.tracing import Graph, Node

CHEAP_STEPS = 4  # a value that takes no more than this is computed again in a later pass; a dearer one is saved


@dataclass(frozen=True)
class Passes:
    graph: Graph
    varying_inputs: frozenset[int]  # positions of the operands that change along the row

    @functools.cached_property
    def level(self) -> dict[Node, int]:
        """The first pass in which each node can be known."""
        levels: dict[Node, int] = {}
        for node in self.graph.nodes:
            levels[node] = max((levels[arg] for arg in node.args), default=0) + (node.op == "reduce_row")
        return levels

    @property
    def count(self) -> int:
        return max(self.level.values()) + 1

    @functools.cached_property
    def varying(self) -> set[Node]:
        found: set[Node] = set()
        for node in self.graph.nodes:
            is_source = node.op == "input" and node.detail in self.varying_inputs
            if is_source or (node.op != "reduce_row" and found.intersection(node.args)):
                found.add(node)
        return found

    @functools.cached_property
    def uniform(self) -> list[Node]:
        """Nodes that are the same for every element."""
        found: dict[Node, None] = {}
        for node in self.graph.nodes:
            if node.weak or (
                node.op not in ("input", "reduce_row", "reduce_column") and all(arg in found for arg in node.args)
            ):
                found[node] = None
        return list(found)

    @functools.cached_property
    def saved(self) -> list[Node]:
        """Values that one pass leaves in scratch memory for a later one."""
        steps: dict[Node, int] = {}
        saved: dict[Node, None] = {}
        for node in self.graph.nodes:
            for arg in node.args:
                if node.op != "reduce_row" and self.level[arg] < self.level[node] and steps[arg] > CHEAP_STEPS:
                    saved[arg] = None
            own = node in self.varying and node.dtype.kind != "b"
            steps[node] = 1 + sum(steps[arg] for arg in node.args if arg not in saved) if own else 0
        return list(saved)
