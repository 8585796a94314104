"""Linear regression."""

import numpy as np

from ttml.init import Initializer
from ttml.modules import LinearLayer


class LinearRegression(LinearLayer):
    """Starts uniform within `init_scale`, by default `1 / sqrt(in_features)`, drawn from the global `np.random`."""

    def __init__(
        self, in_features: int, out_features: int = 1, bias: bool = True, init_scale: float | None = None
    ) -> None:
        bound = max(in_features, 1) ** -0.5 if init_scale is None else init_scale
        draw = Initializer(lambda shape: np.random.uniform(-bound, bound, shape))
        super().__init__(in_features, out_features, bias, draw, draw)


def create_linear_regression_model(in_features: int, out_features: int = 1, bias: bool = True) -> LinearRegression:
    return LinearRegression(in_features, out_features, bias)
