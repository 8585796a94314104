import numpy as np

import ttml
from ttml.device.runtime.capture import capture


def leaf(values, dtype=ttml.float32):
    return ttml.tensor(np.asarray(values), dtype=dtype, requires_grad=True)


def launched(action):
    """The names of the programs that `action()` launches."""
    with ttml.device.profile() as profile:
        action()
    return [program.name for program in profile.programs]


def jobs(action):
    """The names of the jobs that the host runs for `action()`, with those of a batch job spelt out."""
    _, launches = capture(action)
    return [each.plan.name for launch in launches for each in getattr(launch.plan.job, "launches", [launch])]
