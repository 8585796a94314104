"""The flat face: the ops that are reached as `ttml.NAME`, with the arguments and results of PyTorch."""

from ttml.ops.activations import *  # noqa: F403
from ttml.ops.concat import *  # noqa: F403
from ttml.ops.conv import *  # noqa: F403
from ttml.ops.counting import *  # noqa: F403
from ttml.ops.creation import *  # noqa: F403
from ttml.ops.ctc import *  # noqa: F403
from ttml.ops.elementwise import *  # noqa: F403
from ttml.ops.factorizations import *  # noqa: F403
from ttml.ops.feed_forward import *  # noqa: F403
from ttml.ops.indexing import *  # noqa: F403
from ttml.ops.linalg import *  # noqa: F403
from ttml.ops.logic import *  # noqa: F403
from ttml.ops.losses import *  # noqa: F403
from ttml.ops.norms import *  # noqa: F403
from ttml.ops.ordering import *  # noqa: F403
from ttml.ops.pooling import *  # noqa: F403
from ttml.ops.random import *  # noqa: F403
from ttml.ops.recurrent import *  # noqa: F403
from ttml.ops.reductions import *  # noqa: F403
from ttml.ops.resampling import *  # noqa: F403
from ttml.ops.rotary import *  # noqa: F403
from ttml.ops.scans import *  # noqa: F403
from ttml.ops.scatters import *  # noqa: F403
from ttml.ops.sdpa import *  # noqa: F403
from ttml.ops.special import *  # noqa: F403
from ttml.ops.views import *  # noqa: F403
