"""What the card launches and holds for the ops of a training step. The expected values are read from tt-train."""

import gc
import weakref

import numpy as np
import pytest

import ttml
from tests.device import training
from tests.device.test_card_programs import TILE, in_use, leaves
from ttml import device, ops
from ttml.autograd import AutoContext
from ttml.models.qwen3 import Qwen3, Qwen3Config

reset_graph = AutoContext.get_instance().reset_graph


@pytest.fixture(autouse=True)
def on_a_p150():
    gc.collect()
    with device.configure(card="p150"):
        yield


def tokens(*shape):
    return ttml.Tensor.from_numpy(np.zeros(shape, np.uint32))


def both_ways(op, *shapes):
    """The name and the cores of each program of the forward pass, and of the backward pass."""
    with device.dry_run():
        operands = leaves(*shapes)
        with device.profile() as forward:
            result = op(*operands)
        gradient = ttml.zeros(result.shape, dtype=result.dtype)
        with device.profile() as backward:
            result.backward(gradient=gradient)
    return [[(each.name, each.cores) for each in profile.programs] for profile in (forward, backward)]


STREAM, VECTOR = (8, 1, 256, 384), (1, 1, 1, 384)  # 64 rows and 12 columns of tiles


@pytest.mark.parametrize(
    ("op", "shapes", "forward", "backward"),
    [
        (
            ops.layernorm.layernorm,
            [STREAM, VECTOR, VECTOR],
            [("layernorm", 64)],
            [("layernorm_backward", 64), ("sum", 12), ("sum", 12)],
        ),
        (
            lambda x, gamma: ops.rmsnorm.rmsnorm(x, gamma, 1e-5),
            [STREAM, VECTOR],
            [("rmsnorm", 64)],
            [("rmsnorm_backward", 64), ("sum", 110), ("sum", 96), ("sum", 12)],
        ),
        (
            lambda table: ops.embedding.embedding(tokens(8, 1, 1, 256), table),
            [(1, 1, 96, 384)],
            [("embedding_untilize", 3), ("embedding", 64)],
            [("embedding_backward", 12)],
        ),
        (
            lambda logits: ops.loss.cross_entropy_loss(logits, tokens(8, 256)),
            [STREAM],
            [("cross_entropy", 64), ("mean", 64), ("mean", 8), ("mean", 8), ("mean", 1)],
            [("cross_entropy_backward", 64), ("multiply", 110)],
        ),
        (ops.multi_head_utils.heads_fusion, [(8, 6, 256, 64)], [("join_heads", 64)], [("transpose", 110)] * 2),
        (lambda x, w: ops.binary.add(x, w), [STREAM, (1, 1, 256, 384)], [("add", 110)], [("sum", 96)]),
    ],
)
def test_an_op_launches_tt_trains_programs(op, shapes, forward, backward):
    assert both_ways(op, *shapes) == [forward, backward]


@pytest.mark.parametrize(("context", "cores"), [(256, 8), (512, 16), (2048, 64)])
def test_rope_is_split_by_positions_alone(context, cores):
    params = ops.rope.build_rope_params(context, 64)
    assert both_ways(lambda x: ops.rope.rope(x, params), (16, 6, context, 64)) == [[("rope", cores)]] * 2


def test_the_gradients_of_heads_are_joined_one_by_one():
    def attended(qkv):
        return ops.attention.scaled_dot_product_attention(*ops.multi_head_utils.heads_creation(qkv, 2))

    forward, backward = both_ways(attended, STREAM)
    assert forward[0] == ("split_heads", 64)
    assert backward[2:] == [("join_heads", 64)] * 3 + [("concat", 110)]


def test_a_bias_is_summed_on_a_core_for_each_column():
    assert both_ways(ops.linear.linear, STREAM, (1536, 384), (1, 1, 1, 1536))[1][-1] == ("sum", 48)


@pytest.mark.parametrize(
    ("rows", "columns", "cores"),
    [(16384, 1536, 103), (1536, 384, 60), (384, 384, 36), (1024, 4352, 88), (1024, 32, 32)],
)
def test_a_product_takes_the_cores_that_ttnn_gives_it(rows, columns, cores):
    assert both_ways(ttml.matmul, (rows, 384), (384, columns))[0] == [("matmul", cores)]


def test_clipping_takes_the_time_of_the_largest_gradient_and_no_memory():
    def clipping(*shapes):
        with device.dry_run():
            parameters = dict(enumerate(leaves(*shapes)))
            for each in parameters.values():
                each.set_grad(leaves(each.shape)[0].value)
            before = in_use()
            with device.profile() as profile:
                ttml.core.clip_grad_norm(parameters, 1.0)
        assert profile.peak_dram_bytes - before < 2**20
        return profile

    alone, several = clipping((32000, 384)), clipping((32000, 384), *[(384, 384)] * 20)
    expected = [("clip_norm", 21), *[("clip_factor", 1)] * 4, ("clip_scale", 21)]
    assert [(each.name, each.cores) for each in several.programs] == expected
    assert several.seconds == pytest.approx(alone.seconds, rel=0.01)


def test_qwen3_makes_its_norms_of_ttnn_ops_with_the_same_bits():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 32, "head_dim": 32}
    model = Qwen3(Qwen3Config(**sizes, num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=32))

    def gradients():
        training.adamw(model).zero_grad()
        training.backward(model)
        return [each.grad.to_numpy() for each in model.parameters().values()]

    with device.profile() as profile:
        watched = gradients()
    norm = [each.name for each in profile.programs if each.module.endswith("q_norm") and not each.is_backward]
    assert norm == ["multiply", "mean", "add", "rsqrt", "multiply", "multiply"]
    with device.configure(card=None):
        np.testing.assert_equal(gradients(), watched)


def test_the_backward_of_cross_entropy_has_three_tensors_like_the_logits():
    with device.dry_run():
        before = in_use()
        with device.profile() as profile:
            ops.loss.cross_entropy_loss(leaves((8, 1, 256, 32000))[0], tokens(8, 256)).backward()
    assert (profile.peak_dram_bytes - before) / (64 * 1000 * TILE) == pytest.approx(3, abs=0.01)


ONE = 64 * 12 * TILE


def test_results_and_inputs_stay_until_their_backward_has_run():
    (x,) = leaves(STREAM)
    before = in_use()
    y = (x + leaves(STREAM)[0].detach()) + x + x  # whose gradients need none of them
    assert in_use() - before == 4 * ONE
    y.backward(gradient=x.detach(), retain_graph=True)
    assert in_use() - before == 5 * ONE
    y.backward(gradient=x.detach())
    assert in_use() - before == 3 * ONE  # y, and the two gradients


def test_the_host_frees_what_the_card_holds():
    (x,) = leaves(STREAM)
    between = x + x
    y, block = between + x, weakref.ref(between.value.buffer)
    del between
    assert block() is None and y.requires_grad


def test_a_stale_graph_stays_until_it_is_reset():
    x, gamma = leaves(STREAM, VECTOR)
    before = in_use()
    ops.layernorm.layernorm(x + x, gamma)
    assert in_use() - before == 2 * ONE + 2 * 64 * TILE  # with the rows' means and deviations
    reset_graph()
    assert in_use() == before
    with ttml.no_grad():
        ops.layernorm.layernorm(x + x, gamma)
    assert in_use() == before


@pytest.mark.parametrize("block", [device.profile, device.dry_run])
def test_a_stale_graph_does_not_outlast_the_block_that_watched_it(block):
    with device.configure(card=None if block is device.profile else "p150"):
        (x,) = leaves(STREAM)
        before = in_use()
        with block():
            x + x + x
        assert in_use() == before


def penalise_the_gradient(x):
    (slope,) = ttml.autograd.grad((x * x * x).sum(), [x], create_graph=True)
    (slope * slope).sum().backward()


@pytest.mark.parametrize(
    "turn",
    [
        penalise_the_gradient,
        lambda x: (x * x).sum().backward(create_graph=True) or setattr(x, "grad", None),
        lambda x: ttml.autograd.jacobian(lambda x: x * x, x),
        lambda x: ttml.autograd.gradcheck(lambda x: x * x, [x]),
    ],
    ids=["grad", "create_graph", "jacobian", "gradcheck"],
)
def test_derivatives_that_tt_train_lacks_leave_no_stale_graph(turn):
    x, sizes = ttml.ones(2, requires_grad=True), []
    for _ in range(3):
        turn(x)
        sizes.append(in_use())
    assert sizes[0] == sizes[2]


def test_deallocating_frees_what_a_graph_holds():
    (x,) = leaves(STREAM)
    before, y = in_use(), x + x
    y.value.deallocate()
    assert in_use() == before


def accumulate(w):
    for _ in range(3):
        (w * w).backward(gradient=w.detach())


@ttml.no_grad()
def descend(w):
    for _ in range(2):
        w -= w * 0.1


def descend_and_step(w):
    optimizer = ttml.optimizers.create_optimizer({"type": "AdamW"}, {"w": w})
    accumulate(w)
    descend(w)
    optimizer.step()


@pytest.mark.parametrize("work", [accumulate, descend, descend_and_step])
def test_the_hosts_float32_values_cost_the_card_nothing(work):
    def profiled():
        (w,) = leaves((384, 384))
        with device.profile() as profile:
            work(w)
        return [(each.bytes, each.seconds) for each in profile.programs], profile.peak_dram_bytes

    with device.dry_run():  # which keeps none
        expected = profiled()
    assert profiled() == expected
