"""Trains a network that comes with no script of its own, on one random batch.

    python train_network.py MODULE EXPRESSION SHAPE...

`MODULE` is imported from the current folder, `EXPRESSION` builds the network from its names, and each `SHAPE`, such
as 8,3,32,32, is that of one input.
"""

import importlib
import os
import sys

import torch

STEPS = 20

if __name__ == "__main__":
    module, expression, *shapes = sys.argv[1:]
    sys.path.insert(0, os.getcwd())
    torch.manual_seed(0)
    network = eval(expression, vars(importlib.import_module(module)))
    inputs = [torch.randn(*map(int, shape.split(","))) for shape in shapes]
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)
    for step in range(STEPS):
        output = network(*inputs)
        if output.dim() == 2:
            loss = torch.nn.functional.cross_entropy(output, torch.arange(len(output)) % output.size(1))
        else:
            loss = (output - 0.5).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.6f}")
