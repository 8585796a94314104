"""Updates that the card makes in place. The host still writes new tensors, so no value changes under a reader."""

import itertools
from collections.abc import Sequence
from typing import Any

from ttml.device.card import ledger
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor


class Update(Kernel):
    """A kernel whose results replace its first operand and its last ones: a weight, and then the optimizer's state.

    Each takes the room of what it replaces. An old value that is still held afterwards counts as a copy.
    """

    def launch(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Tensor]:
        if not ledger.is_kept():
            return Kernel.launch(self, operands, keywords)
        state = itertools.takewhile(lambda each: type(each) is Tensor, reversed(operands))
        replaced = [operands[0], *reversed(list(state))]
        with ledger.overwriting(each.buffer.key for each in replaced):
            return Kernel.launch(self, operands, keywords)
