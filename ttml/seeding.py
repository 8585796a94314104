"""One call that makes a run repeatable."""

from ttml import init
from ttml.autograd import AutoContext


def manual_seed(seed: int) -> None:
    """Seed initial values and the AutoContext, which dropout draws from, but not `np.random`."""
    init.manual_seed(seed)
    AutoContext.get_instance().set_seed(seed)
