"""Kernels are plain NumPy functions. Calling one on symbols records a graph, which is what every engine runs."""

from ttml.device.kernels.tracing.graph import Graph, Node
from ttml.device.kernels.tracing.symbol import Block, KernelError, Symbol
from ttml.device.kernels.tracing.tracer import Input, rewrite, trace

__all__ = ["Block", "Graph", "Input", "KernelError", "Node", "Symbol", "rewrite", "trace"]
