"""A physics-informed network. It learns the u with u'' = -4 pi^2 sin(2 pi x) and u(0) = u(1) = 0, from no data.

The loss is how far the network's own second derivative is from the equation. The solution is sin(2 pi x).
"""

import math

import ttml
from ttml.autograd import grad
from ttml.modules import AbstractModuleBase, LinearLayer, ModuleList

STEPS, POINTS, WIDTH = 500, 256, 32
WAVE = 2 * math.pi


class Solution(AbstractModuleBase):
    def __init__(self):
        self.hidden = ModuleList([LinearLayer(1, WIDTH), LinearLayer(WIDTH, WIDTH), LinearLayer(WIDTH, WIDTH)])
        self.last = LinearLayer(WIDTH, 1)

    def forward(self, x):
        h = 4 * x - 2  # centred, where tanh bends
        for layer in self.hidden:
            h = ttml.tanh(layer(h))
        return x * (1 - x) * self.last(h)  # zero at both ends, whatever the weights are


def derivative(y, x):
    """Each y depends on its own x alone, so the gradient of their sum holds every dy/dx."""
    return grad(y.sum(), x, create_graph=True)[0]


ttml.manual_seed(0)
u = Solution().to(ttml.float32)
optimizer = ttml.optimizers.AdamW(u.parameters(), ttml.optimizers.AdamWConfig.make(1e-2, 0.9, 0.99, 1e-8, 0.0))

for step in range(1, STEPS + 1):
    x = ttml.rand(POINTS, 1, requires_grad=True)
    loss = ttml.mse_loss(derivative(derivative(u(x), x), x), -(WAVE**2) * ttml.sin(WAVE * x.detach()))
    loss.backward()
    optimizer.set_lr(1e-2 * (1 - step / STEPS))
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.5f}")

x = ttml.linspace(0, 1, 1001).unsqueeze(1)
print(f"largest error {(u(x) - ttml.sin(WAVE * x)).abs().max():.2e}")
