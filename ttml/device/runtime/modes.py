"""What a launch does besides computing on one chip: nothing in a dry run or a sketch, and once a shard on a mesh."""

import threading
from collections.abc import Callable
from typing import Any

from ttml.device.mesh import Mesh

dry = False
mesh: Mesh | None = None
sketches: dict[int, list[Any]] = {}  # by thread
_on_one_chip = True  # and not dry
plain = True  # none of these, which is the one test that a launch pays for


def switch(to_dry: bool, to_mesh: Mesh | None) -> None:
    global dry, mesh, _on_one_chip, plain
    dry, mesh = to_dry, to_mesh
    _on_one_chip = not dry and (mesh is None or mesh.num_devices() == 1)
    plain = _on_one_chip and not sketches


def sketch() -> list[Any] | None:
    return sketches.get(threading.get_ident())


def sketched(function: Callable[..., None], *arguments: Any) -> list[Any]:
    """The launches that `function` makes. They are only listed, and its tensors take no memory on host or card."""
    global plain
    thread, steps = threading.get_ident(), list[Any]()
    try:
        sketches[thread], plain = steps, False
        function(*arguments)
    finally:  # makes no call, since Ctrl-C could land there and leave every later launch only listed
        del sketches[thread]
        plain = _on_one_chip and not sketches
    return steps
