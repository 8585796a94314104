import numpy as np

import ttml


def leaf(values, dtype=ttml.float32):
    return ttml.tensor(np.asarray(values), dtype=dtype, requires_grad=True)


def launched(action):
    """The names of the programs that `action()` launches."""
    with ttml.device.profile() as profile:
        action()
    return [program.name for program in profile.programs]
