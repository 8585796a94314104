import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from ttml import device
from ttml.autograd.parallelism import DistributedConfig
from ttml.core import distributed
from ttml.device.mesh import Shard, Sharding
from ttml.device.ops import sharding

placements = st.none() | st.builds(Shard, st.integers(-2, 1), st.integers(1, 2))


def on_every_chip(tensor):
    return np.split(tensor.to_numpy(composer=ttml.mesh().axis_mapper(None, 0)), ttml.mesh().num_devices())


@given(placements, placements)
def test_joining_undoes_splitting(first, second):
    whole = np.arange(24 * 24).reshape(24, 24)
    layout = Sharding(ttml.Mesh((2, 3)), (first, second))
    shards = layout.split(whole)
    assert {shard.shape for shard in shards} == {layout.shard_shape(whole.shape)}
    assert layout.whole_shape(shards[0].shape) == whole.shape
    np.testing.assert_array_equal(layout.join(shards), whole)


def test_each_chip_gets_a_part_of_each_section():
    shards = ttml.Mesh((1, 2)).axis_mapper("tp", 0, sections=2).split(np.arange(8))
    assert [shard.tolist() for shard in shards] == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_ops_run_on_each_chips_shard(engine, rng):
    a, b = rng.normal(size=(4, 5)).astype(np.float32), rng.normal(size=(5, 6)).astype(np.float32)
    mesh = ttml.open_device_mesh(ttml.Mesh((2, 3), ("dp", "tp")))
    left = ttml.Tensor.from_numpy(a, mapper=mesh.axis_mapper("dp", 0))
    right = ttml.Tensor.from_numpy(b, mapper=mesh.axis_mapper("tp", 1))
    product = left @ right
    assert product.shape == (2, 2)
    opened = ttml.autograd.AutoContext.get_instance().get_device()
    whole = product.to_numpy(composer=distributed.create_mesh_composer(opened, device.MeshComposerConfig([0, 1])))
    np.testing.assert_allclose(whole, a @ b, rtol=1e-5, atol=1e-6)


def test_an_output_written_in_parts_keeps_its_replicated_part():
    mapper = ttml.open_device_mesh(ttml.Mesh((2, 1))).axis_mapper("dp", 0)
    shared, own = device.from_numpy(np.float32([9, 8])), mapper.distribute(np.float32([1, 2]))
    assert mapper.compose(device.concat([shared, own, shared], dim=0)).tolist() == [9, 8, 1, 9, 8, 9, 8, 2, 9, 8]


def test_tt_trains_mapper_and_composer_also_serve_one_chip():
    context = ttml.autograd.AutoContext.get_instance()
    for shape, rows in (((1, 1), 4), ((2, 2), 1)):
        context.open_device(shape)
        whole = np.arange(8, dtype=np.float32).reshape(4, 2)
        tensor = ttml.Tensor.from_numpy(whole, mapper=distributed.shard_tensor_to_mesh_mapper(context.get_device(), 0))
        assert tensor.shape == (rows, 2)
        composer = distributed.concat_mesh_to_tensor_composer(context.get_device(), 0)
        np.testing.assert_array_equal(tensor.to_numpy(composer=composer), whole)
        context.close_device()


def test_the_parallelism_context_names_the_axes():
    context = ttml.autograd.AutoContext.get_instance()
    context.open_device([1, 4])
    context.initialize_parallelism_context(DistributedConfig(enable_ddp=True))
    found = context.get_parallelism_context()
    assert (found.get_ddp_axis(), found.get_ddp_size(), found.get_tp_axis()) == (1, 4, None)
    context.close_device()
    assert not context.is_parallelism_context_initialized()


def test_a_chip_holds_only_its_shard():
    whole = np.zeros((384 * 4, 32), np.float32)
    mapper = ttml.open_device_mesh(ttml.Mesh((4, 1))).axis_mapper("dp", 0)
    gc.collect()
    with device.profile() as idle:
        pass
    with device.profile() as profile:
        mapper.distribute(whole) + 1
    assert profile.peak_dram_bytes - idle.peak_dram_bytes == 2 * whole.nbytes // 4
    assert "each of 4 n150 chips" in str(profile)


def test_dropout_differs_between_replicas_and_agrees_where_replicated():
    mesh = ttml.open_device_mesh(ttml.Mesh((2, 2)))
    x = ttml.Tensor.from_numpy(np.ones((2, 256), np.float32), mapper=mesh.axis_mapper("dp", 0))
    x.requires_grad = True
    y = ttml.ops.dropout.dropout(x, 0.5)
    y.backward()
    first, its_twin, second, other_twin = on_every_chip(y)
    np.testing.assert_array_equal([first, second], [its_twin, other_twin])
    assert 0.35 < (first != second).mean() < 0.65
    np.testing.assert_array_equal(on_every_chip(x.grad), on_every_chip(y))
    apart = on_every_chip(ttml.ops.dropout.dropout(x, 0.5, use_per_device_seed=True))
    assert len({shard.tobytes() for shard in apart}) == 4


def test_shards_that_differ_are_never_read_as_one(engine):
    tensor = ttml.open_device_mesh(ttml.Mesh((2, 1))).axis_mapper("dp", 0).distribute(np.float32([1, 2]))
    with pytest.raises(RuntimeError, match="composer"):
        tensor.item()
    ttml.close_device_mesh()
    with pytest.raises(RuntimeError, match="while that mesh is open"):
        tensor + 1
    assert sharding.to_whole(tensor).tolist() == [1, 2]
    ttml.open_device_mesh(ttml.Mesh((4, 1)))
    with pytest.raises(RuntimeError, match="sharded over"):
        tensor + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ttml.Mesh((2, 0)), "1 or more"),
        (lambda: ttml.Mesh((2, 2), ("dp", "dp")), "different axis names"),
        (lambda: ttml.Mesh((1000, 1000)), "limit is 4096"),
        (lambda: ttml.open_device_mesh((2, 1), [0, 0]), "2 different device_ids"),
        (lambda: distributed.mesh_for([1, 8]), "enable_ddp or enable_tp"),
        (
            lambda: ttml.open_device_mesh(ttml.Mesh((4, 1))).axis_mapper("dp", 0).distribute(np.zeros(6)),
            "size 6 .* 4 chips",
        ),
        (lambda: ttml.open_device_mesh(ttml.Mesh((4, 1))).axis_mapper("dp", 2).distribute(np.zeros(8)), "dim 2"),
    ],
)
def test_mistakes_name_their_values(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_a_mesh_must_be_open_once_and_on_linked_cards():
    with pytest.raises(RuntimeError, match="open_device_mesh"):
        ttml.mesh()
    with device.configure(card="p100a"), pytest.raises(ValueError, match="no Ethernet"):
        ttml.open_device_mesh(ttml.Mesh((2, 1)))
    ttml.open_device_mesh(ttml.Mesh((2, 1)))
    with pytest.raises(RuntimeError, match="already open"):
        ttml.open_device_mesh(ttml.Mesh((2, 1)))


def test_a_split_weight_is_still_saved_whole_after_a_part_is_set(tmp_path):
    mesh = ttml.open_device_mesh(ttml.Mesh((1, 2)))
    weight = ttml.Tensor.from_numpy(np.arange(8, dtype=np.float32).reshape(4, 2), mapper=mesh.axis_mapper("tp", 0))
    weight[:, 0] = -1.0
    ttml.checkpointing.save_checkpoint(tmp_path / "w", model_params={"w": weight})
    ttml.close_device_mesh()
    whole = ttml.zeros(4, 2)
    ttml.checkpointing.load_checkpoint(tmp_path / "w", model_params={"w": whole})
    assert whole.to_numpy().tolist() == [[-1, 1], [-1, 3], [-1, 5], [-1, 7]]


def test_shapes_and_axes_as_people_write_them():
    assert ttml.Mesh((2,), "dp").axis_names == ("dp",)
    with pytest.raises(ValueError, match="needs 2 different axis names"):
        ttml.Mesh((2, 2), "dp")
    with pytest.raises(ValueError, match=r"shape 4 must be whole numbers"):
        ttml.open_device_mesh(4)
    with pytest.raises(ValueError, match=r"mesh_shape \[2, 2, 2\] has 3 sizes"):
        ttml.core.distributed.mesh_for([2, 2, 2], enable_ddp=True)
    ttml.open_device_mesh(ttml.Mesh((2, 3)))
    assert ttml.ops.distributed.all_reduce(ttml.ones(1), cluster_axis=np.int64(1)).item() == 3
    for axis in ("dp", 1):
        with pytest.raises(TypeError, match="cluster_axis="):
            ttml.ops.distributed.all_reduce(ttml.ones(1), axis)
