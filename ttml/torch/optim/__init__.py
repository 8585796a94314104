"""`torch.optim`."""

from ttml.torch._names import lacking, namespace
from ttml.torch.optim import lr_scheduler, swa_utils
from ttml.torch.optim.adam_variants import Adamax, NAdam, RAdam
from ttml.torch.optim.fused import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ttml.torch.optim.lbfgs import LBFGS
from ttml.torch.optim.optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
__getattr__ = lacking(__name__)

# PyTorch has a module for each, which scripts import from.
for _each in SGD, Adadelta, Adagrad, Adam, AdamW, Adamax, NAdam, RAdam, RMSprop:
    globals()[_each.__name__.lower()] = namespace(f"optim.{_each.__name__.lower()}", **{_each.__name__: _each})
