"""`torch.nn.functional`: the flat face's functions, and in the files here those whose arguments differ or it lacks."""

from ttml.torch._adapting import flat_functions
from ttml.torch._names import lacking

globals().update(flat_functions())

from ttml.torch.nn.functional.activations import *  # noqa: E402, F403
from ttml.torch.nn.functional.attention import *  # noqa: E402, F403
from ttml.torch.nn.functional.images import *  # noqa: E402, F403
from ttml.torch.nn.functional.layers import *  # noqa: E402, F403
from ttml.torch.nn.functional.losses import *  # noqa: E402, F403

__getattr__ = lacking(__name__)
