"""The flat face: the ops that are reached as `ttml.NAME`, with the arguments and results of PyTorch."""

from ttml.ops.activations import *  # noqa: F403
from ttml.ops.arithmetic import *  # noqa: F403
from ttml.ops.blends import *  # noqa: F403
from ttml.ops.casts import *  # noqa: F403
from ttml.ops.creation import *  # noqa: F403
from ttml.ops.elementwise import *  # noqa: F403
from ttml.ops.flat_layers import *  # noqa: F403
from ttml.ops.gathering import *  # noqa: F403
from ttml.ops.joins import *  # noqa: F403
from ttml.ops.logic import *  # noqa: F403
from ttml.ops.ordering import *  # noqa: F403
from ttml.ops.products import *  # noqa: F403
from ttml.ops.reductions import *  # noqa: F403
from ttml.ops.views import *  # noqa: F403
