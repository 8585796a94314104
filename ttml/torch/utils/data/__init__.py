"""`torch.utils.data`."""

from ttml.torch._names import lacking
from ttml.torch.utils.data.collate import default_collate as default_collate
from ttml.torch.utils.data.collate import default_convert as default_convert
from ttml.torch.utils.data.dataloader import DataLoader as DataLoader
from ttml.torch.utils.data.dataset import *  # noqa: F403
from ttml.torch.utils.data.distributed import DistributedSampler as DistributedSampler
from ttml.torch.utils.data.sampler import *  # noqa: F403
from ttml.torch.utils.data.workers import get_worker_info as get_worker_info

__getattr__ = lacking(__name__)
