import functools

import numpy as np
import pytest

import ttml
from tests.device import training
from ttml import device
from ttml.core.distributed import mean_over_chips
from ttml.device.ops import sharding
from ttml.models import WeightTyingType
from ttml.modules import Embedding, LinearLayer, parallel


def start(shape, dtype=ttml.float32, tied=True, seed=3, **changes):
    ttml.close_device_mesh()
    if shape != (1, 1):
        ttml.open_device_mesh(ttml.Mesh(shape))
    ttml.manual_seed(seed)
    tying = WeightTyingType.Enabled if tied else WeightTyingType.Disabled
    model = training.llama(use_tp=shape[1] > 1, weight_tying=tying, attention_bias=True, **changes)
    model.to(dtype)
    return model, training.adamw(model, stochastic_rounding=True)


def train(model, optimizer, steps):
    results = [training.step(model, optimizer, seed) for seed in steps]
    return [mean_over_chips(loss) for loss, _ in results], [norm.item() for _, norm in results]


@functools.cache
def run(shape, tied):
    model, optimizer = start(shape, tied=tied)
    training.backward(model)
    gradients = {name: sharding.to_whole(each.raw_grad, each.value) for name, each in model.parameters().items()}
    return gradients, *train(model, optimizer, range(20))


@pytest.mark.parametrize(
    ("shape", "tied"), [((2, 1), True), ((8, 1), True), ((1, 2), True), ((1, 4), True), ((2, 2), True), ((2, 2), False)]
)
def test_a_mesh_matches_one_chip(shape, tied):
    gradients, losses, norms = run(shape, tied)
    wanted_gradients, wanted_losses, wanted_norms = run((1, 1), tied)
    assert gradients.keys() == wanted_gradients.keys()
    for name, wanted in wanted_gradients.items():
        assert np.linalg.norm(gradients[name] - wanted) <= 1e-4 * np.linalg.norm(wanted), name
    np.testing.assert_allclose(losses, wanted_losses, rtol=0, atol=1e-4)
    np.testing.assert_allclose(norms, wanted_norms, rtol=1e-4)
    assert min(norms) > 0.25  # so clipping acted at every step
    assert losses[-1] < 0.8 * losses[0]


def replicas_agree(model):
    composer = ttml.mesh().axis_mapper(None, 0)
    halves = [np.split(each.to_numpy(composer=composer), 2) for each in model.parameters().values()]
    return all(first.tobytes() == second.tobytes() for first, second in halves)


def test_replicas_stay_bit_identical_only_if_gradients_are_synced(monkeypatch):
    model, optimizer = start((2, 2), ttml.bfloat16, attention_dropout=0.1, mlp_dropout=0.1)
    train(model, optimizer, range(5))
    assert replicas_agree(model)
    monkeypatch.setattr(ttml, "sync_gradients", lambda parameters: None)
    training.step(model, optimizer)
    assert not replicas_agree(model)
    with pytest.raises(ValueError, match="sync_gradients"):
        sharding.to_whole(model.fc.weight.tensor.value)


def test_synchronize_gradients_leaves_the_parts_of_a_weight_apart():
    model, _ = start((1, 2))
    training.backward(model)
    weight = model.fc.weight.tensor
    before = sharding.to_whole(weight.raw_grad, weight.value)
    ttml.core.distributed.synchronize_gradients(model.parameters())
    np.testing.assert_array_equal(sharding.to_whole(weight.raw_grad, weight.value), before)


@pytest.mark.parametrize(("saved_on", "loaded_on"), [((2, 2), (1, 4)), ((1, 4), (1, 1)), ((1, 1), (2, 2))])
def test_a_checkpoint_moves_between_meshes(saved_on, loaded_on, tmp_path):
    path = tmp_path / "model.safetensors"
    model, optimizer = start(saved_on)
    train(model, optimizer, range(3))
    ttml.checkpointing.save_checkpoint(path, header={}, model_params=model.parameters(), optimizer=optimizer)
    model, optimizer = start(loaded_on, seed=4)
    ttml.checkpointing.load_checkpoint(path, model_params=model.parameters(), optimizer=optimizer)
    losses, _ = train(model, optimizer, range(3, 8))
    np.testing.assert_allclose(losses, run((1, 1), True)[1][3:8], rtol=0, atol=1e-4)


@pytest.mark.parametrize("table", [parallel.VocabParallelEmbedding, parallel.FeatureParallelEmbedding])
def test_parallel_layers_stand_in_for_plain_ones(table, rng):
    ttml.open_device_mesh(ttml.Mesh((1, 3)))
    ids = ttml.Tensor.from_numpy(rng.integers(0, 9, (2, 1, 1, 7)).astype(np.uint32))

    def results(embedding, column, row):
        ttml.manual_seed(0)
        layers = ttml.modules.ModuleList([embedding(9, 6), column(6, 12), row(12, 5)])
        layers.to(ttml.float32)
        y = functools.reduce(lambda x, layer: layer(x), layers, ids)
        (y * y).backward()
        return [y.to_numpy(), *(sharding.to_whole(each.raw_grad, each.value) for each in layers.parameters().values())]

    column = functools.partial(parallel.ColumnParallelLinear, gather_output=True)
    split, plain = results(table, column, parallel.RowParallelLinear), results(Embedding, LinearLayer, LinearLayer)
    for actual, expected in zip(split, plain, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def test_a_dry_run_on_a_mesh_has_the_real_runs_programs():
    def programs():
        model, optimizer = start((2, 2), ttml.bfloat16)
        with device.profile() as profile:
            training.step(model, optimizer)
        return [
            (each.name, each.seconds, each.dram_bytes - profile.programs[0].dram_bytes) for each in profile.programs
        ]

    with device.dry_run():
        sized = programs()
    assert sized == programs()
    assert {"all_reduce", "all_gather"} <= {name for name, *_ in sized}


def test_sizes_that_do_not_divide_are_named():
    with pytest.raises(ValueError, match=r"4 key and value heads do not divide over the 8 chips"):
        start((1, 8))
    with pytest.raises(ValueError, match=r"10 output features do not divide over the 8 chips"):
        parallel.ColumnParallelLinear(8, 10)
    with pytest.raises(IndexError, match="token id 8 is out of range"):
        parallel.VocabParallelEmbedding(8, 4)(ttml.Tensor.from_numpy(np.full((1, 1, 1, 1), 8, np.uint32)))
    model, _ = start((3, 1))
    with pytest.raises(ValueError, match=r"size 8 .* 3 chips"):
        training.backward(model)


def test_sync_buffers_gives_every_replica_the_first_ones_statistics(rng):
    mesh = ttml.open_device_mesh(ttml.Mesh((2, 2)))
    images, norm = rng.normal(size=(4, 2, 3, 3)).astype(np.float32), ttml.modules.BatchNorm2d(2)
    norm(ttml.Tensor.from_numpy(images, new_type=ttml.float32, mapper=mesh.axis_mapper("dp", 0)))
    split = ttml.Tensor.from_numpy(np.arange(4, dtype=np.float32), mapper=mesh.axis_mapper("tp", 0))
    ttml.core.distributed.sync_buffers([*norm.buffers(), split])
    np.testing.assert_allclose(norm.running_mean.tensor.to_numpy(), 0.1 * images[:2].mean((0, 2, 3)), atol=1e-6)
    assert sharding.to_whole(split.value).tolist() == [0, 1, 2, 3]
