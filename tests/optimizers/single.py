"""One parameter, fed gradients by hand."""

import numpy as np

import ttml
from ttml.optimizers import create_optimizer


class Single:
    def __init__(self, start, dtype=ttml.bfloat16, **options):
        self.weight = ttml.tensor(np.asarray(start, np.float32), dtype=dtype, requires_grad=True)
        self.optimizer = create_optimizer(options, {"w": self.weight})

    def step(self, grad, times=1):
        """Take steps with the gradient `grad`, and return the weight."""
        self.weight.grad = ttml.tensor(np.broadcast_to(np.float32(grad), self.weight.shape))
        for _ in range(times):
            self.optimizer.step()
        return self.weight.to_numpy()

    def state(self, key):
        return self.optimizer.get_state_dict()[key]["w"].to_numpy()
