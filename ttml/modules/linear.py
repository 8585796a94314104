"""The linear layer."""

from ttml import init, ops
from ttml.autograd import Tensor
from ttml.autograd.graph import thread
from ttml.device import settings
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.linalg import linear_operands, matmul
from ttml.modules.module_base import AbstractModuleBase
from ttml.modules.parameter import Parameter


class LinearLayer(AbstractModuleBase):
    """`x @ weight.T + bias`, with `weight` [1, 1, out, in]. Both start uniform within `1 / sqrt(in_features)`."""

    evaluates_exactly = False  # float32 outputs in evaluation: bfloat16 rounds GPT-2's logits, near -100, to halves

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
        if (
            self.evaluates_exactly
            and not (self.training or thread.recording)
            and settings.current().numerics == "default"
        ):
            a, w, b = linear_operands(x.value, self.weight.tensor.value, self.bias.tensor.value if self.bias else None)
            return Tensor(matmul(a, w, transpose_b=True, bias=b, dtype=FLOAT32))
        return ops.linear.linear(x, self.weight.tensor, None if self.bias is None else self.bias.tensor)
