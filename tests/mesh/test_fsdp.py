import gc

import numpy as np
import pytest

import ttml
from ttml import device, fsdp
from ttml.core.distributed import mesh_for
from ttml.device.ops.sharding import to_whole
from ttml.models import RunnerType, WeightTyingType
from ttml.models.llama import Llama, LlamaConfig
from ttml.modules import AbstractModuleBase, LinearLayer, Parameter, Sequential, TensorMetadata
from ttml.modules.parameter import LAZY_PARAMETER_ACCESS_MSG

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 64}
TOKENS = np.random.default_rng(0).integers(0, 64, (2, 4, 9), dtype=np.uint32)


def sharded(model, **options):
    for part in *model.blocks, model:
        fsdp.fully_shard(part, **options)
    return model


def first_step(mesh=None, options=None, **config):
    """The whole gradients of two accumulated batches, and the weights after one update."""
    mapper = None
    if mesh:
        ttml.open_device_mesh(mesh)
        placements = [device.PlacementReplicate() if n == "tp" else device.PlacementShard(0) for n in mesh.axis_names]
        mapper = device.create_mesh_mapper(device.MeshDevice(mesh), device.MeshMapperConfig(placements))
    use_tp = bool(mesh and mesh.has_axis("tp"))
    ttml.manual_seed(0)
    with ttml.lazy_init():
        model = Llama(LlamaConfig(**SIZES, num_hidden_layers=2, use_tp=use_tp, **config))
    ttml.materialize_module(sharded(model, **options or {}) if mesh else model).to(ttml.float32)
    parameters = model.parameters()
    optimizer = ttml.optimizers.create_optimizer({"type": "SGD", "lr": 0.5}, parameters)
    for tokens in TOKENS:
        logits = model(ttml.Tensor.from_numpy(tokens[:, None, None, :-1], mapper=mapper))
        if logits.shape[-1] < SIZES["vocab_size"]:
            logits = ttml.ops.distributed.all_gather(logits, 3, "tp", ttml.ops.distributed.GradOutputType.REPLICATED)
        ttml.ops.loss.cross_entropy_loss(logits, ttml.Tensor.from_numpy(tokens[:, 1:], mapper=mapper)).backward()
    ttml.sync_gradients(parameters)
    gradients = [to_whole(each.get_grad(), each.value) for each in parameters.values()]
    ttml.core.clip_grad_norm(parameters, 0.1)
    optimizer.step()
    return gradients + [to_whole(each.value) for each in parameters.values()]


@pytest.mark.parametrize(
    ("mesh", "options", "config"),
    [
        (mesh_for([1, 4], enable_fsdp=True), {}, {}),
        (mesh_for([2, 2], enable_ddp=True, enable_fsdp=True), {"reshard_after_forward": False}, {}),
        (mesh_for([2, 2], enable_tp=True, enable_fsdp=True), {}, {}),
        (mesh_for([2, 1], enable_fsdp=True), {"shard_dim": 3, "replicate": ["norm"]}, {}),
        (mesh_for([2, 1], enable_fsdp=True), {}, {"runner_type": RunnerType.MemoryEfficient}),
        (mesh_for([2, 1], enable_fsdp=True), {}, {"weight_tying": WeightTyingType.Enabled}),
    ],
)
def test_a_step_matches_one_chip(mesh, options, config):
    expected = first_step(**config)
    for actual, wanted in zip(first_step(mesh, options, **config), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-6)


def test_a_chip_holds_its_parts_and_one_block_at_a_time():
    ttml.open_device_mesh(mesh_for([1, 8], enable_fsdp=True))

    def peak(**options):
        gc.collect()  # a sharded model refers to itself, so the last one may still be on the card
        with device.dry_run(), device.profile() as profile:
            with ttml.lazy_init():
                layers = [LinearLayer(2048, 2048, has_bias=False) for _ in range(16)]
            model = ttml.materialize_module(Sequential(*(fsdp.fully_shard(each, **options) for each in layers)))
            model(ttml.zeros(32, 2048, dtype=ttml.bfloat16)).sum().backward()
        return profile.peak_dram_bytes / (2048 * 2048 * 2), [each.name for each in profile.programs].count("all_gather")

    # In whole weights: the parts take 2 and so do their gradients. Unsharded, the two would take 32.
    (resharded, gathers), (kept, fewer_gathers) = peak(), peak(reshard_after_forward=False)
    assert 2 + 2 + 1 < resharded < 8 and 2 + 16 < kept < 22
    assert (gathers, fewer_gathers) == (32, 16)


def test_unshard_shows_whole_weights_and_keeps_what_is_written_to_them():
    mesh = ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    layer = LinearLayer(4, 6)
    weight, before = layer.weight.tensor, layer.weight.tensor.to_numpy()
    assert fsdp.fully_shard(layer) is layer
    assert (weight.shape, layer.bias.tensor.shape) == ((1, 1, 3, 4), (1, 1, 1, 3))
    assert fsdp.is_fsdp_managed(weight) and fsdp.fsdp_axis_of(weight) == mesh.axis_index("fsdp")
    layer.unshard()
    np.testing.assert_array_equal(weight.to_numpy(), before)
    weight.set_value(weight.get_value() * 2)
    layer.reshard()
    np.testing.assert_array_equal(ttml.Sharding.from_tensor(weight).gather(weight), 2 * before)


def test_a_backward_written_by_hand_sees_the_whole_weight():
    class Scale(ttml.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.x, ctx.weight = x, weight
            return x.get_value() * weight.get_value()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.weight.get_value(), grad * ctx.x.get_value()

    class Layer(AbstractModuleBase):
        def forward(self, x):
            return Scale.apply(x, self.weight), "more"

    ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    layer, x = Layer(), ttml.tensor([5.0, 6.0], requires_grad=True)
    layer.weight = ttml.tensor([2.0, 3.0], requires_grad=True)
    fsdp.fully_shard(layer)(x)[0].backward()
    assert (x.grad.tolist(), to_whole(layer.weight.get_grad()).tolist()) == ([2, 3], [5, 6])


def test_grad_finds_a_weight_that_recomputed_parts_share():
    class Twice(AbstractModuleBase):
        def forward(self, x):
            for _ in range(2):
                x = ttml.models.memory_efficient_runner(lambda x, _: x * self.weight.tensor, x, None)
            return x

    ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    twice, layer, x = Twice(), LinearLayer(2, 2, has_bias=False), ttml.tensor([5.0, 6.0])
    twice.weight = Parameter(ttml.tensor([2.0, 3.0]))
    fsdp.fully_shard(twice)(x).backward()
    assert to_whole(twice.weight.tensor.get_grad()).tolist() == [20, 36]
    (found,) = ttml.autograd.grad(fsdp.fully_shard(layer)(x).sum(), [layer.weight.tensor])
    assert to_whole(found.value).tolist() == [[[[5, 6], [5, 6]]]] and layer.weight.tensor.shape == (1, 1, 1, 2)


def test_replicate_takes_regular_expressions_and_tells_what_they_kept_whole():
    ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    patterns = [r"mlp_norm\.", "tok_emb", "q_norm"]
    model = Llama(LlamaConfig(**SIZES, num_hidden_layers=1, weight_tying=WeightTyingType.Enabled))
    assert fsdp.unmatched_replicate_patterns(model, patterns) == []
    parameters = sharded(model, replicate=patterns).named_parameters()
    whole = {name for name, each in parameters if not fsdp.is_fsdp_managed(each)}
    assert whole == {"fc.weight", "blocks.0.mlp_norm.gamma"}
    assert fsdp.replicated_parameters(model)["blocks.0.mlp_norm.gamma"] == patterns[:1]
    assert fsdp.unmatched_replicate_patterns(model, patterns) == ["q_norm"]
    for pattern, message in ("*norm*", "no regular expression"), ("norm|", "found in every name"):
        with pytest.raises(ValueError, match=message):
            fsdp.fully_shard(LinearLayer(4, 4), replicate=[pattern])


def test_a_backward_pass_that_fails_leaves_the_weights_in_parts():
    class Failing(LinearLayer):
        def forward(self, x):
            return ttml.autograd.callback(super().forward(x), lambda: 1 / 0)

    ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    layer = fsdp.fully_shard(Failing(4, 6))
    with pytest.raises(ZeroDivisionError):
        layer(ttml.ones(1, 1, 1, 4, dtype=ttml.bfloat16)).sum().backward()
    assert layer.weight.tensor.shape == (1, 1, 3, 4)


def test_mistakes():
    ttml.open_device_mesh(mesh_for([1, 2], enable_fsdp=True))
    with pytest.warns(UserWarning, match="weight stays whole: size 3 in dim 2"):
        layer = fsdp.fully_shard(LinearLayer(4, 3, has_bias=False))
    with pytest.warns(UserWarning, match="'dp' has one chip"):
        fsdp.fully_shard(LinearLayer(4, 4), mesh_axis="dp")
    with pytest.raises(RuntimeError, match="sharded already"):
        fsdp.fully_shard(layer)
    with pytest.raises(RuntimeError, match="no axis 'pp'"):
        fsdp.fully_shard(LinearLayer(4, 4), mesh_axis="pp")


def test_a_lazy_layer_has_no_tensors_until_it_is_materialized():
    with ttml.lazy_init():
        layer = LinearLayer(4, 6)
        layer.tied = Parameter(layer.weight.peek_tensor())
        assert ttml.is_lazy_init_enabled()
    assert not ttml.is_lazy_init_enabled() and not layer.parameters() and layer.weight.is_lazy
    assert isinstance(layer.weight.peek_tensor(), TensorMetadata) and "lazy" in repr(layer)
    with pytest.raises(RuntimeError) as raised:
        ttml.init.zeros_(layer.weight)
    assert str(raised.value) == LAZY_PARAMETER_ACCESS_MSG
    ttml.manual_seed(1)
    mapper = ttml.open_device_mesh((2,)).axis_mapper(None, 3)
    ttml.materialize_module(layer, layout_plan=lambda name, _: mapper if name == "bias" else None)
    ttml.manual_seed(1)
    eager = LinearLayer(4, 6)
    assert layer.tied.tensor is layer.weight.tensor and layer.weight.tensor.requires_grad
    np.testing.assert_array_equal(layer.bias.tensor.to_numpy(composer=mapper), eager.bias.tensor.to_numpy())


def test_a_sharded_module_refuses_a_second_derivative():
    ttml.open_device_mesh(ttml.Mesh((2,), ("fsdp",)))
    fsdp.fully_shard(layer := LinearLayer(32, 32))
    x = ttml.ones(1, 1, 32, 32, requires_grad=True)
    with pytest.raises(RuntimeError, match="fully_shard has no second derivative"):
        ttml.autograd.grad(layer(x).sum(), x, create_graph=True)
