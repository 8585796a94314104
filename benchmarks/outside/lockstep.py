"""Runs a PyTorch script from given weights, batches and noise, and prints the loss of each backward pass.

    python lockstep.py (record | replay | plain | double) TAPE PASSES SCRIPT [ARGS ...]

`record` writes whatever is random to the file `TAPE`, and `replay` reads it back, on whichever library `import torch`
gives. `plain` replays with oneDNN off, and `double` in float64, which shows how far rounding has taken each
library's losses. Dropout is always off. The script is stopped after `PASSES` passes.
"""

import os
import random
import runpy
import sys
import weakref

import numpy as np
import torch
import torch.distributions
import torch.nn.functional as F

DRAWS = ("rand", "randn", "randn_like", "randint", "randperm", "multinomial")


class Tape:
    def __init__(self, path: str, is_recording: bool) -> None:
        self.file, self.is_recording = open(path, "wb" if is_recording else "rb"), is_recording  # noqa: SIM115

    def shared(self, value):
        """`value`, or what stood in its place in the recorded run."""
        if isinstance(value, list | tuple):
            return [self.shared(each) for each in value]
        if self.is_recording:
            np.save(self.file, value.detach().numpy())
            return value
        return torch.tensor(np.load(self.file), dtype=value.dtype, requires_grad=value.requires_grad)


def share_draws(tape: Tape) -> None:
    def share(owner, name):
        draw = getattr(owner, name)

        def shared_draw(*args, **keywords):
            caller, drawn = sys._getframe(1).f_globals["__name__"], draw(*args, **keywords)
            if caller.partition(".")[0] in ("torch", "torchvision", "ttml"):
                return drawn
            return drawn.copy_(tape.shared(drawn)) if name.endswith("_") else tape.shared(drawn)

        setattr(owner, name, shared_draw)

    for name in DRAWS:
        share(torch, name)
    share(torch.Tensor, "bernoulli_")
    share(torch.distributions.Categorical, "sample")
    batches = torch.utils.data.DataLoader.__iter__
    torch.utils.data.DataLoader.__iter__ = lambda loader: map(tape.shared, batches(loader))
    F.dropout = F.dropout2d = lambda input, *args, **keywords: input
    random.seed(0)
    np.random.seed(0)


def share_weights(tape: Tape) -> None:
    """A model takes the recorded weights when it is first called."""
    call, started = torch.nn.Module.__call__, weakref.WeakSet()

    def first_call(module, *args, **keywords):
        if module not in started and module.state_dict():
            started.update(module.modules())
            for each in module.modules():
                if isinstance(each, torch.nn.MultiheadAttention | torch.nn.RNNBase):  # which drop inside one op
                    each.dropout = 0.0
            module.load_state_dict({name: tape.shared(each) for name, each in module.state_dict().items()})
        return call(module, *args, **keywords)

    torch.nn.Module.__call__ = first_call


def report_losses(passes: int) -> None:
    backward, remaining = torch.Tensor.backward, iter(range(1, passes))

    def reporting(loss, *args, **keywords):
        print(f"lockstep loss {loss.item()!r}")
        if next(remaining, None) is None:
            sys.exit()
        return backward(loss, *args, **keywords)

    torch.Tensor.backward = reporting


if __name__ == "__main__":
    mode, path, passes, *sys.argv = sys.argv[1:]
    torch.backends.mkldnn.enabled = mode != "plain"
    if mode == "double":
        torch.set_default_dtype(torch.float64)
    tape = Tape(path, mode == "record")
    share_draws(tape)
    share_weights(tape)
    report_losses(int(passes))
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    with tape.file:
        runpy.run_path(sys.argv[0], run_name="__main__")
