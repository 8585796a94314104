"""`torch.nn`."""

import enum
import importlib

from ttml.torch._devices import without_effect
from ttml.torch._names import lacking, namespace
from ttml.torch.nn import functional as functional
from ttml.torch.nn import init as init
from ttml.torch.nn import parallel as parallel
from ttml.torch.nn.modules import *  # noqa: F403
from ttml.torch.nn.parallel import DataParallel as DataParallel
from ttml.torch.nn.parameter import Buffer as Buffer
from ttml.torch.nn.parameter import Parameter as Parameter

utils = importlib.import_module(f"{__name__}.utils")  # the star import brought modules.utils under this name
_BACKENDS = enum.Enum("_BACKENDS", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION")
attention = namespace("nn.attention", sdpa_kernel=without_effect, SDPBackend=_BACKENDS)
__getattr__ = lacking(__name__)
