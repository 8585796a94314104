"""The multi-layer perceptron."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ttml import ops
from ttml.autograd import Tensor
from ttml.modules import AbstractModuleBase, LinearLayer


@dataclass
class MultiLayerPerceptronParameters:
    input_features: int
    hidden_features: list[int]
    output_features: int

    @classmethod
    def create(cls, input_features: int, hidden_features: Sequence[int], output_features: int) -> Self:
        return cls(input_features, list(hidden_features), output_features)


class MultiLayerPerceptron(AbstractModuleBase):
    """Linear layers `layer_0`, `layer_1` and so on, with ReLU between them."""

    def __init__(self, config: MultiLayerPerceptronParameters) -> None:
        self.create_name("mlp")
        self.config = config
        widths = [config.input_features, *config.hidden_features, config.output_features]
        for number, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            setattr(self, f"layer_{number}", LinearLayer(inputs, outputs))

    def forward(self, x: Tensor) -> Tensor:
        first, *later = self.children()
        y: Tensor = first(x)
        for layer in later:
            y = layer(ops.unary.relu(y))
        return y


def create_mlp_model(config: MultiLayerPerceptronParameters) -> MultiLayerPerceptron:
    return MultiLayerPerceptron(config)
