import numpy as np
import pytest

import ttml
from ttml import modules
from ttml.device.ops.sharding import to_whole


@pytest.fixture
def mesh():
    return ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "model")))


def counting(shape, *, mapper):
    return ttml.Tensor.from_numpy(np.arange(np.prod(shape), dtype=np.float32).reshape(shape), mapper=mapper)


def test_options_go_by_position_and_an_initialiser_gets_its_mapper_by_keyword(mesh):
    column = modules.ColumnParallelLinear(2, 4, True, counting, counting, True, "model")
    row = modules.RowParallelLinear(4, 1, False, counting, None, False, "model")
    assert column.cluster_axis == row.cluster_axis == 1
    assert row(column(ttml.ones(1, 1, 1, 2))).item() == np.dot([1, 6, 11, 16], [0, 1, 2, 3])

    adapted = modules.LoraModel(modules.Sequential(column, row), modules.LoraConfig(3, target_modules=["."])).model
    assert [(type(each), each.lora_A.tensor.shape[2:], each.lora_B.tensor.shape[2:]) for each in adapted] == [
        (modules.LoraColumnParallelLinear, (3, 2), (2, 3)),
        (modules.LoraRowParallelLinear, (3, 2), (1, 3)),
    ]


def test_the_embeddings_know_their_parts_and_need_all_of_the_ids(mesh):
    by_rows = modules.VocabParallelEmbedding(6, 4, counting, "model")
    by_columns = modules.FeatureParallelEmbedding(6, 4, counting, "model", False)
    assert (by_rows.tp_size, by_rows.num_embeddings_per_partition, by_columns.embedding_dim_per_partition) == (2, 3, 2)
    ids = np.array([5, 0], np.uint32).reshape(2, 1, 1, 1)
    split = by_columns(ttml.Tensor.from_numpy(ids))
    assert split.shape == (2, 1, 1, 2)
    assert split.to_numpy(composer=mesh.axis_mapper("model", 3))[0].ravel().tolist() == [20, 21, 22, 23]
    for layer in by_rows, by_columns:
        with pytest.raises(ValueError, match="token ids differ along mesh axis 'model'"):
            layer(ttml.Tensor.from_numpy(ids, mapper=mesh.axis_mapper("model", 0)))


def test_adapters_on_split_layers_have_the_plain_ones_gradients(mesh):
    def gradients(first, second):
        ttml.manual_seed(0)
        model = modules.LoraModel(
            modules.Sequential(first(), second()).to(ttml.float32), modules.LoraConfig(2, 2, ["."])
        )
        for layer in model.model:
            ttml.init.normal_(layer.lora_B)
        model(ttml.randn(1, 1, 3, 4)).square().sum().backward()
        return [to_whole(each.grad.value, each.value) for each in model.parameters().values() if each.requires_grad]

    plain = gradients(lambda: modules.LinearLayer(4, 6), lambda: modules.LinearLayer(6, 4))
    split = gradients(
        lambda: modules.ColumnParallelLinear(4, 6, axis_name="model"),
        lambda: modules.RowParallelLinear(6, 4, input_is_parallel=True, axis_name="model"),
    )
    for ours, expected in zip(split, plain, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "kind", ["ColumnParallelLinear", "RowParallelLinear", "VocabParallelEmbedding", "FeatureParallelEmbedding"]
)
def test_sequence_parallelism_may_only_be_off(mesh, kind):
    assert getattr(modules, kind)(4, 4, axis_name="model", sequence_parallel=False).cluster_axis == 1
    with pytest.raises(ValueError, match=f"{kind}: ttml has no sequence parallelism"):
        getattr(modules, kind)(4, 4, axis_name="model", sequence_parallel=True)


def test_an_adapter_shows_how_its_layer_is_split(mesh):
    layer = modules.RowParallelLinear(4, 4, input_is_parallel=True, axis_name="model")
    adapter = modules.LoraRowParallelLinear(layer, modules.LoraConfig())
    assert (adapter.axis_name, adapter.cluster_axis, adapter.input_is_parallel) == ("model", 1, True)
