from ttml.device.mesh.handle import *  # noqa: F403  SHIM
