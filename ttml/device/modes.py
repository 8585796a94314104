"""What a launch does besides computing on one chip: nothing in a dry run, and once for each shard on a mesh."""

from ttml.device.mesh import Mesh

dry = False
mesh: Mesh | None = None
plain = True  # neither, which is the one test that a launch pays for


def switch(to_dry: bool, to_mesh: Mesh | None) -> None:
    global dry, mesh, plain
    dry, mesh = to_dry, to_mesh
    plain = not dry and (mesh is None or mesh.num_devices() == 1)
