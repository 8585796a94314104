import numpy as np
import pytest

import ttml
import ttml.device as ttnn
from ttml import sharding
from ttml.core import distributed

WHOLE = np.arange(32, dtype=np.float32).reshape(4, 8)
ROWS, COLUMNS, SAME = ttnn.PlacementShard(0), ttnn.PlacementShard(1), ttnn.PlacementReplicate()


@pytest.fixture
def device():
    ttml.open_device_mesh((2, 2))
    return ttml.autograd.AutoContext.get_instance().get_device()


def upload(mapper):
    assert isinstance(mapper, ttnn.CppTensorToMesh)
    return ttml.Tensor.from_numpy(WHOLE, mapper=mapper).get_value()


def on_chips(tensor):
    return [each.to_numpy().tolist() for each in ttnn.get_device_tensors(tensor)]


def test_a_plain_shape_has_no_data_parallel_axis(device):
    assert (ttml.mesh().axis_names, ttnn.distributed.get_num_devices()) == (("_0", "_1"), 4)
    with pytest.raises(RuntimeError, match="no axis 'dp'"):
        ttml.mesh().axis_index("dp")


def test_every_spelling_of_a_mapper(device):
    def made(*arguments, **keywords):
        return ttnn.create_mesh_mapper(device, ttnn.MeshMapperConfig(*arguments, **keywords))

    left, right = np.hsplit(WHOLE, 2)
    by_columns = [made([SAME, COLUMNS], ttnn.MeshShape(2, 2)), made(col_dim=1)]
    by_columns += [ttnn.create_mesh_mapper(device, ttml.mesh().axis_mapper_config("_1", 1))]
    over_all = [made([ROWS]), made([ROWS], ttnn.MeshShape([4])), ttnn.ShardTensorToMesh(device, dim=0)]
    over_all += [ttnn.shard_tensor_to_mesh_mapper(device, 0)]
    alike = [ttnn.ReplicateTensorToMesh(device), ttnn.replicate_tensor_to_mesh_mapper(device)]
    alike += [distributed.replicate_tensor_to_mesh_mapper(device)]
    for mappers, expected in (by_columns, [left, right] * 2), (over_all, np.vsplit(WHOLE, 4)), (alike, [WHOLE] * 4):
        for mapper in mappers:
            assert on_chips(upload(mapper)) == [each.tolist() for each in expected]
    assert by_columns[1].config().placements == [SAME, COLUMNS]


def test_a_composer_joins_replicas_unless_its_shape_leaves_them_out(device):
    tensor = upload(ttnn.ShardTensorToMesh(device, 1, 1))
    for composer, expected in [
        (ttnn.create_mesh_composer(device, ttnn.MeshComposerConfig([0, 1])), np.vstack([WHOLE] * 2)),
        (distributed.create_mesh_composer(device, distributed.create_mesh_composer_config([0, 1], [1, 2])), WHOLE),
        (ttnn.ConcatMeshToTensor(device, dim=1), np.hstack([WHOLE] * 2)),
        (ttnn.concat_mesh_to_tensor_composer(device, 1), np.hstack([WHOLE] * 2)),
    ]:
        np.testing.assert_array_equal(tensor.to_numpy(mesh_composer=composer), expected)


def test_collectives_on_raw_tensors_change_one_axis_of_the_topology(device):
    tensor = upload(ttnn.create_mesh_mapper(device, ttnn.MeshMapperConfig([ROWS, COLUMNS])))
    total = WHOLE[:, :4] + WHOLE[:, 4:]
    for result, placement, expected in [
        (distributed.all_reduce(tensor, cluster_axis=1), SAME, total),
        (distributed.all_gather(tensor, 1, cluster_axis=1), SAME, WHOLE),
        (distributed.reduce_scatter(tensor, -1, cluster_axis=1), COLUMNS, total),
    ]:
        assert result.tensor_topology().placements() == [ROWS, placement]
        np.testing.assert_array_equal(sharding.Sharding.from_tensor(result).gather(result), expected)
    distributed.disable_fabric()


def test_a_topology_can_be_restored_after_an_op_that_loses_it(device):
    tensor = upload(ttnn.ShardTensorToMesh(device, 0, 0))
    product, old = ttnn.matmul(tensor, ttnn.from_numpy(np.eye(8, dtype=np.float32))), tensor.tensor_topology()
    product.update_tensor_topology(ttnn.TensorTopology(old.distribution_shape(), old.placements(), old.mesh_coords()))
    found = ttml.Sharding.from_tensor(product)
    assert (found.dist_shape, found.is_fully_replicated) == ([2, 2], False)
    assert on_chips(upload(found.derive_mapper())) == on_chips(product)


def test_gradients_are_averaged_along_the_contexts_axis_or_those_named(device):
    def synchronized(*axes):
        weight = ttml.zeros(1, 8, requires_grad=True)
        weight.set_grad(upload(ttnn.ShardTensorToMesh(device, 0)))
        distributed.synchronize_gradients({"weight": weight}, *axes)
        return [row[0][0] for row in on_chips(weight.get_grad())]

    assert (synchronized(), synchronized([1])) == ([12] * 4, [4, 4, 20, 20])
    context = ttml.autograd.AutoContext.get_instance()
    context.initialize_parallelism_context(ttml.autograd.DistributedConfig(enable_ddp=True, enable_tp=True))
    assert synchronized() == [8, 16, 8, 16]


def test_mistakes(device):
    with pytest.raises(TypeError, match="MeshComposerConfig"):
        ttnn.create_mesh_composer(device, [0, 1])
    with pytest.raises(ValueError, match="one entry for each axis"):
        ttnn.create_mesh_mapper(device, ttnn.MeshMapperConfig([SAME] * 3))
    with pytest.raises(ValueError, match=r"override \(1, 4\)"):
        ttnn.create_mesh_mapper(device, ttnn.MeshMapperConfig([SAME, ROWS], ttnn.MeshShape(1, 4)))


def test_mesh_partition_and_a_composer_without_an_override():
    ttml.open_device_mesh((1, 2))
    distributed, chips = ttml.core.distributed, ttml.autograd.AutoContext.get_instance().get_device()
    part = distributed.mesh_partition(ttml.tensor([[1.0, 2.0]]).get_value(), 1, 1)
    composer = distributed.create_mesh_composer(chips, distributed.create_mesh_composer_config([1, 0], []))
    assert part.to_numpy(composer).tolist() == [[1], [2]]
