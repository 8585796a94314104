"""`torch.optim`."""

from ttml.torch._names import lacking, namespace
from ttml.torch.optim import lr_scheduler
from ttml.torch.optim.fused import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ttml.torch.optim.lbfgs import LBFGS
from ttml.torch.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
__getattr__ = lacking(__name__)

# PyTorch has a module for each, which scripts import from.
for _each in SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop:
    globals()[_each.__name__.lower()] = namespace(f"optim.{_each.__name__.lower()}", **{_each.__name__: _each})
