"""`torch.distributions`: the common distributions, their transforms and their divergences."""

import re as _re

from ttml.torch._names import lacking, namespace
from ttml.torch.distributions import constraints as constraints
from ttml.torch.distributions import utils as utils
from ttml.torch.distributions.composite import *  # noqa: F403
from ttml.torch.distributions.continuous import *  # noqa: F403
from ttml.torch.distributions.discrete import *  # noqa: F403
from ttml.torch.distributions.distribution import Distribution as Distribution
from ttml.torch.distributions.kl import kl_divergence as kl_divergence
from ttml.torch.distributions.kl import register_kl as register_kl
from ttml.torch.distributions.transforms import *  # noqa: F403

# PyTorch has a module for each distribution, and scripts import from those.
for _name, _member in list(globals().items()):
    if isinstance(_member, type) and issubclass(_member, Distribution) and _member is not Distribution:
        _path = _re.sub("(?<=.)(?=[A-Z])", "_", _name).lower()
        globals()[_path] = namespace(f"distributions.{_path}", **{_name: _member})

__getattr__ = lacking(__name__)
