"""What a launch does besides computing on one chip: nothing in a dry run or a sketch, and once a shard on a mesh."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ttml.device.mesh import Mesh

dry = False
mesh: Mesh | None = None
sketches: dict[int, list[Any]] = {}  # by thread
_one_sketch = threading.Lock()
plain = True  # none of these, which is the one test that a launch pays for


def switch(to_dry: bool, to_mesh: Mesh | None) -> None:
    global dry, mesh, plain
    dry, mesh = to_dry, to_mesh
    plain = not dry and not sketches and (mesh is None or mesh.num_devices() == 1)


def sketch() -> list[Any] | None:
    return sketches.get(threading.get_ident())


@contextmanager
def sketching() -> Iterator[list[Any]]:
    """Inside, this thread's launches are only listed, and its new tensors take no memory on the host or the card."""
    with _one_sketch:
        steps = sketches[threading.get_ident()] = list[Any]()
        try:
            switch(dry, mesh)
            yield steps
        finally:
            sketches.clear()
            switch(dry, mesh)
