"""tt-train's quirks: those that scripts depend on are kept, and its faults are not."""

import types

import numpy as np
import pytest

import ttml
from tests.autograd.support import leaf, raw, values
from ttml import device, ops
from ttml.autograd import AutoContext, Function, PreferredPrecision, Tensor
from ttml.common import config, performance, schedulers
from ttml.modules import AbstractModuleBase, LinearLayer, ModuleDict, ModuleList
from ttml.optimizers import SGD, AdamW, AdamWConfig, SGDConfig


def sgd(weight, *settings):
    return SGD(ttml.NamedParameters(weight=weight), SGDConfig.make(*settings))


def steps(optimizer, weight, count):
    for _ in range(count):
        weight.set_grad(raw([1.0]))
        optimizer.step()


class TestKept:
    def test_float32_inputs_give_bfloat16_under_hardware_numerics_only(self):
        x = leaf([1.0])
        assert ops.binary.add(x, x).dtype() is device.float32
        with ttml.numerics("hardware"):
            assert ops.binary.add(x, x).dtype() is device.bfloat16

    @pytest.mark.parametrize(("numerics", "expected"), [("hardware", 1.0), ("default", pytest.approx(0.97, abs=0.004))])
    def test_small_updates_are_lost_under_hardware_numerics_only(self, numerics, expected):
        with ttml.numerics(numerics):
            weight = leaf(np.ones(256), device.bfloat16)
            optimizer = AdamW(ttml.NamedParameters(weight=weight), AdamWConfig.make(3e-4, 0.9, 0.999, 1e-8, 0.0))
            weight.set_grad(raw(np.ones(256)))
            for _ in range(100):
                optimizer.step()
            assert weight.to_numpy().mean() == expected

    @pytest.mark.parametrize(("mask", "expected"), [(None, [2, 3]), ([[0, 1], [1, 0]], [4, 2])])
    def test_no_mask_is_causal_and_a_mask_is_ones_and_zeros(self, mask, expected):
        zeros, value = leaf(np.zeros((1, 1, 2, 1))), leaf([[[[2.0], [4.0]]]])
        out = ops.attention.scaled_dot_product_attention(zeros, zeros, value, mask and Tensor(raw([[mask]])))
        np.testing.assert_allclose(out.to_numpy().ravel(), expected, rtol=1e-6)

    def test_targets_have_rank_2(self):
        logits = leaf(np.zeros((2, 1, 3, 4)))
        loss = ops.loss.cross_entropy_loss(logits, Tensor.from_numpy(np.zeros((2, 3), np.uint32)))
        assert (loss.shape(), loss.item()) == ([1, 1, 1, 1], pytest.approx(np.log(4)))
        with pytest.raises(RuntimeError, match=r"\[B, S\]"):
            ops.loss.cross_entropy_loss(logits, Tensor.from_numpy(np.zeros((2, 1, 1, 3), np.uint32)))

    def test_layer_norms_epsilon_is_1e_6(self):
        out = ops.layernorm.layernorm(leaf([[[[-1e-3, 1e-3]]]]), leaf([[[[1.0, 1.0]]]]))
        np.testing.assert_allclose(out.to_numpy().ravel(), [-(0.5**0.5), 0.5**0.5], rtol=1e-5)

    def test_rope_rotates_adjacent_pairs(self):
        out = ops.rope.rope(leaf(np.eye(1, 32)[None, None]), ops.rope.build_rope_params(32, 32), 1)
        np.testing.assert_allclose(out.to_numpy().ravel(), [np.cos(1), np.sin(1)] + [0] * 30, atol=4e-3)

    def test_zero_grad_removes_gradients(self):
        weight = leaf([1.0])
        weight.set_grad(raw([1.0]))
        sgd(weight, 0.1, 0.0, 0.0, 0.0, False).zero_grad()
        assert not weight.is_grad_initialized()

    def test_parameter_names_have_slashes(self):
        assert set(Holder(ModuleList([LinearLayer(1, 1, False)])).parameters()) == {"Holder/items/0/weight"}

    def test_sequential_milestones_are_durations(self):
        optimizer = sgd(leaf([1.0]), 1.0, 0.0, 0.0, 0.0, False)
        stages = [schedulers.LambdaScheduler(optimizer, lambda _, rate=rate: rate) for rate in (1.0, 0.5, 0.25)]
        scheduler, rates = schedulers.SequentialScheduler(optimizer, stages, [2, 3, 2]), []
        for _ in range(7):
            scheduler.step()
            rates.append(optimizer.get_lr())
        assert rates.count(0.5) == 3

    def test_a_function_returns_one_gradient_for_each_tensor_input(self):
        class AsInPyTorch(Function):
            forward = staticmethod(lambda ctx, x, factor: x.get_value() * factor)
            backward = staticmethod(lambda ctx, grad: (grad, None))

        with pytest.raises(RuntimeError, match="one for each tensor input"):
            AsInPyTorch.apply(leaf([1.0]), 2.0).backward(False)

    def test_sgd_takes_dampening_before_decay(self):
        weight = leaf([2.0])
        steps(sgd(weight, 0.5, 0.5, 0.25, 0.0, False), weight, 2)
        assert values(weight) == [2 - 0.5 * 1 - 0.5 * (0.5 + 0.75)]


class Holder(AbstractModuleBase):
    def __init__(self, items):
        super().__init__()
        self.items = items


class TestNotCopied:
    def test_a_float32_view_follows_an_optimizer_step(self):
        weight = leaf([2.0], device.bfloat16)
        weight.get_value(PreferredPrecision.FULL)
        steps(sgd(weight, 0.5, 0.0, 0.0, 0.0, False), weight, 1)
        assert values(weight.get_value(PreferredPrecision.FULL)) == [1.5]

    def test_backward_after_reset_graph_is_a_clear_error(self):
        y = leaf([1.0]) * 2.0
        AutoContext.get_instance().reset_graph()
        with pytest.raises(RuntimeError, match="reset_graph"):
            y.backward(False)

    def test_division_broadcasts_and_mean_takes_any_rank_in_backward(self):
        divisor = leaf([2.0])
        ops.unary.mean(leaf([[4.0, 12.0]]) / divisor).backward()
        assert values(divisor.grad) == [-2]

    def test_matmul_backward_takes_a_batched_right_operand(self, rng):
        a, b = leaf(rng.normal(size=(2, 1, 2, 3))), leaf(rng.normal(size=(2, 1, 3, 2)))
        assert ttml.autograd.gradcheck(ops.matmul.matmul_op, [a, b])

    def test_containers_keep_their_registry_true(self):
        first, second, third = (LinearLayer(1, 1, False) for _ in range(3))
        listed, keyed = Holder(ModuleList([first, third])), Holder(ModuleDict({"a": first, "b": second}))
        listed.items.insert(1, second)
        listed.items.pop(0)
        keyed.items.pop("a")
        assert listed.parameters()["Holder/items/0/weight"] is second.weight.tensor
        assert (len(listed.parameters()), set(keyed.parameters())) == (2, {"Holder/items/b/weight"})
        assert dict(listed.named_modules())["items.1"] is third

    def test_configs_given_a_path_read_their_section(self, tmp_path):
        path = tmp_path / "all.yaml"
        sections = "training_config: {batch_size: 3}", "device_config: {mesh_shape: [1, 2], enable_ddp: true}"
        path.write_text("\n".join([*sections, "transformer_config: {num_blocks: 2}"]))
        assert config.TrainingConfig(str(path)).batch_size == 3
        assert config.DeviceConfig(str(path)).total_devices() == 2
        assert config.TransformerConfig(str(path)).num_blocks == 2

    def test_the_performance_meter_counts_intervals(self, monkeypatch):
        monkeypatch.setattr(performance, "time", types.SimpleNamespace(perf_counter=iter([0.0, 1.0, 2.0]).__next__))
        meter = performance.PerformanceMeter(
            types.SimpleNamespace(batch_size=4, gradient_accumulation_steps=1, seq_len=8)
        )
        for _ in range(3):
            meter.step()
        assert meter.get_metrics() == (4, 32)

    def test_sampling_reaches_unlikely_tokens(self):
        """Uniform noise cut off at 0.99 would almost never let a token this far behind win."""
        logits = Tensor(raw(np.broadcast_to([0.0, -7.0], (1, 1, 200_000, 2))))
        drawn = ops.sample.sample_op(logits, 1.0, 1).to_numpy().sum()
        expected = 200_000 / (1 + np.exp(7))
        assert abs(drawn - expected) < 4 * expected**0.5
