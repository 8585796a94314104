"""The linear layer."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.modules.module_base import AbstractModuleBase
from ttml.modules.parameter import Parameter


class LinearLayer(AbstractModuleBase):
    """`x @ weight.T + bias`, with `weight` [1, 1, out, in]. Both start uniform within `1 / sqrt(in_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        has_bias: bool = True,
        weight_init: init.Init | None = None,
        bias_init: init.Init | None = None,
    ) -> None:
        if min(in_features, out_features) < 1:
            raise ValueError(f"LinearLayer: {in_features} inputs and {out_features} outputs must both be 1 or more")
        default = init.uniform(-(in_features**-0.5), in_features**-0.5)
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((weight_init or default)((1, 1, out_features, in_features)))
        self.bias = Parameter((bias_init or default)((1, 1, 1, out_features))) if has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear.linear(x, self.weight.tensor, None if self.bias is None else self.bias.tensor)
