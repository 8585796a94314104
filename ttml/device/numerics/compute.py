"""How the matrix engine is set up for a program."""

from dataclasses import dataclass
from enum import Enum


class MathFidelity(Enum):
    """How much of each operand's significand is multiplied. The value is the number of passes that takes."""

    LoFi = 1
    HiFi2 = 2
    HiFi3 = 3
    HiFi4 = 4


@dataclass(frozen=True)
class ComputeKernelConfig:
    """The defaults are tt-train's."""

    math_fidelity: MathFidelity = MathFidelity.HiFi4
    fp32_dest_acc_en: bool = True
    packer_l1_acc: bool = True
    math_approx_mode: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.math_fidelity, MathFidelity):
            raise TypeError(f"math_fidelity is {self.math_fidelity!r}; give a MathFidelity, such as MathFidelity.HiFi2")
        for name in ("fp32_dest_acc_en", "packer_l1_acc", "math_approx_mode"):
            if getattr(self, name) not in (False, True):
                raise TypeError(f"{name} is {getattr(self, name)!r}; give True or False")


TTNN_MATMUL = ComputeKernelConfig(MathFidelity.HiFi2, fp32_dest_acc_en=False)
"""What ttnn's matmul does with bfloat16 operands when it is given no configuration."""

TT_TRAIN_SOFTMAX = ComputeKernelConfig(fp32_dest_acc_en=False)
"""What tt-train runs ttnn's softmax with."""
