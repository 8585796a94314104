"""tt-train's name for the ways to split a model over the mesh's `tp` axis."""

from enum import Enum
from typing import Self


class TPStrategy(Enum):
    NONE = "none"
    TENSOR = "tensor"
    TENSOR_SEQUENCE = "tensor_sequence"

    @classmethod
    def from_flags(cls, enable_tp: bool, *, enable_sp: bool = False) -> Self:
        if enable_sp and not enable_tp:
            raise ValueError("TPStrategy: enable_sp needs enable_tp; turn that on too, or enable_sp off")
        return cls("tensor_sequence" if enable_sp else "tensor" if enable_tp else "none")

    @property
    def tensor_parallel(self) -> bool:
        return self is not TPStrategy.NONE

    @property
    def sequence_parallel(self) -> bool:
        return self is TPStrategy.TENSOR_SEQUENCE
