"""The layers, in files with PyTorch's names, since scripts name those too."""

from ttml.torch.nn.modules.activation import *  # noqa: F403
from ttml.torch.nn.modules.batchnorm import *  # noqa: F403
from ttml.torch.nn.modules.container import *  # noqa: F403
from ttml.torch.nn.modules.conv import *  # noqa: F403
from ttml.torch.nn.modules.distance import *  # noqa: F403
from ttml.torch.nn.modules.dropout import *  # noqa: F403
from ttml.torch.nn.modules.flatten import *  # noqa: F403
from ttml.torch.nn.modules.instancenorm import *  # noqa: F403
from ttml.torch.nn.modules.linear import *  # noqa: F403
from ttml.torch.nn.modules.loss import *  # noqa: F403
from ttml.torch.nn.modules.module import *  # noqa: F403
from ttml.torch.nn.modules.normalization import *  # noqa: F403
from ttml.torch.nn.modules.padding import *  # noqa: F403
from ttml.torch.nn.modules.pixelshuffle import *  # noqa: F403
from ttml.torch.nn.modules.pooling import *  # noqa: F403
from ttml.torch.nn.modules.rnn import *  # noqa: F403
from ttml.torch.nn.modules.sparse import *  # noqa: F403
from ttml.torch.nn.modules.transformer import *  # noqa: F403
from ttml.torch.nn.modules.upsampling import *  # noqa: F403
