from ttml.device.settings import *  # noqa: F403  SHIM
