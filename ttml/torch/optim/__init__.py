"""`torch.optim`."""

from ttml.torch._names import lacking
from ttml.torch.optim import lr_scheduler
from ttml.torch.optim.fused import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from ttml.torch.optim.lbfgs import LBFGS
from ttml.torch.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
__getattr__ = lacking(__name__)
