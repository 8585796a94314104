from ttml.device.ttnn.memory_config import *  # noqa: F403  SHIM
