from ttml.device.runtime.ownership import *  # noqa: F403  SHIM
