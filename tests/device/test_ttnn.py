import gc
import math

import numpy as np
import pytest

import ttml
import ttml.device as ttnn

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7
B = A[::-1] + 1
HEADS = np.arange(48, dtype=np.float32).reshape(1, 1, 3, 16)


def split(array, heads):
    return array.reshape(1, 3, heads, -1).transpose(0, 2, 1, 3)


CASES = {
    "add": (lambda a, b, **k: ttnn.add(a, b, **k), A + B),
    "subtract": (lambda a, b, **k: ttnn.subtract(a, 2.0, **k), A - 2),
    "multiply": (lambda a, b, **k: ttnn.multiply(a, b, fast_and_approximate_mode=True, **k), A * B),
    "divide": (lambda a, b, **k: ttnn.divide(a, 2.0, **k), A / 2),
    "lt": (lambda a, b, **k: ttnn.lt(a, b, **k), (A < B).astype(np.float32)),
    "ge": (lambda a, b, **k: ttnn.ge(a, 3.0, **k), (A >= 3).astype(np.float32)),
    "where": (lambda a, b, **k: ttnn.where(a, b, -1.0, **k), np.where(A, B, np.float32(-1))),
    "matmul": (lambda a, b, **k: ttnn.matmul(a, b, transpose_a=True, **k), A.mT @ B),
    "linear": (
        lambda a, b, **k: ttnn.linear(a, b, bias=ttnn.from_numpy(A[0, 0, :3]), transpose_b=True, **k),
        A @ B.mT + A[0, 0, :3],
    ),
    "sum": (lambda a, b, **k: ttnn.sum(a, dim=[0, 1], **k), A.sum((0, 1))),
    "argmax": (lambda a, b, **k: ttnn.argmax(a, dim=-1, **k), A.argmax(-1).astype(np.uint32)),
    "topk": (lambda a, b, **k: ttnn.topk(a, 2, **k)[0], np.sort(A)[..., :1:-1]),
    "topk places": (lambda a, b, **k: ttnn.topk(a, 2, **k)[1], np.argsort(-A)[..., :2].astype(np.uint32)),
    "concat": (lambda a, b, **k: ttnn.concat([a, b], dim=1, **k), np.concatenate([A, B], 1)),
    "reshape": (lambda a, b, **k: ttnn.reshape(a, ttnn.Shape([-1, 6]), **k), A.reshape(4, 6)),
    "slice": (lambda a, b, **k: ttnn.slice(a, [1, 0, 1], [2, 3, 4], [1, 2, 1], **k), A[1:, ::2, 1:]),
    "pad": (
        lambda a, b, **k: ttnn.pad(a, [(0, 0), (0, 1), (2, 0)], 9.0, **k),
        np.pad(A, [(0, 0), (0, 1), (2, 0)], constant_values=9),
    ),
    "transpose": (lambda a, b, **k: ttnn.transpose(a, 0, -1, **k), A.T),
    "typecast": (lambda a, b, **k: ttnn.typecast(a, ttnn.int32, **k), A.astype(np.int32)),
    "to_layout": (lambda a, b, **k: ttnn.to_layout(a, ttnn.ROW_MAJOR_LAYOUT, **k), A),
    "full_like": (lambda a, b, **k: ttnn.full_like(a, 2.5, **k), np.full_like(A, 2.5)),
    "from_buffer": (
        lambda a, b, **k: ttnn.from_buffer([1, 2, 3, 4], [2, 2], ttnn.uint32, None, **k),
        np.array([[1, 2], [3, 4]], np.uint32),
    ),
    "mul, div, sub": (lambda a, b, **k: ttnn.sub(ttnn.div(ttnn.mul(a, b), 2.0), b, **k), A * B / 2 - B),
    "maximum": (lambda a, b, **k: ttnn.maximum(a, ttnn.minimum(b, 3.0), **k), np.maximum(A, np.minimum(B, 3))),
    "eq, ne": (lambda a, b, **k: ttnn.ne(ttnn.eq(a, 2.0), 1.0, **k), (A != 2).astype(np.float32)),
    "le, gt": (lambda a, b, **k: ttnn.gt(ttnn.le(a, b), 0.0, **k), (A <= B).astype(np.float32)),
    "clamp": (lambda a, b, **k: ttnn.clamp(a, max=4, **k), np.minimum(A, 4)),
    "mean": (lambda a, b, **k: ttnn.mean(a, dim=-1, keepdim=True, **k), A.mean(-1, keepdims=True)),
    "max, min": (lambda a, b, **k: ttnn.max(ttnn.min(a, 0), 1, **k), A.min(0).max(1)),
    "roll": (lambda a, b, **k: ttnn.roll(a, [1, -1], [-1, 1], **k), np.roll(A, [1, -1], [-1, 1])),
    "squeeze": (lambda a, b, **k: ttnn.squeeze(ttnn.unsqueeze(ttnn.unsqueeze_to_4D(a), -1), 0, **k), A[..., None]),
    "embedding": (
        lambda a, b, **k: ttnn.embedding(ttnn.arange(1, 6, 2, dtype=ttnn.uint32), ttnn.reshape(a, [6, 4]), **k),
        A.reshape(6, 4)[1::2],
    ),
    "clone": (lambda a, b, **k: ttnn.clone(a, **k), A),
    "permute": (lambda a, b, **k: ttnn.permute(a, (2, 0, 1), **k), A.transpose(2, 0, 1)),
    "tilize": (lambda a, b, **k: ttnn.tilize(ttnn.untilize(ttnn.tilize_with_zero_padding(a)), **k), A),
    "to_device": (lambda a, b, **k: ttnn.to_device(ttnn.from_device(a).cpu(), a.device(), **k), A),
    "zeros": (lambda a, b, **k: ttnn.zeros([2, 3], ttnn.int32, **k), np.zeros((2, 3), np.int32)),
    "empty": (lambda a, b, **k: ttnn.empty([2], ttnn.float32, ttnn.TILE_LAYOUT, None, **k), np.float32([0, 0])),
    "ones": (lambda a, b, **k: ttnn.ones(shape=[2], device=a.device(), **k), np.float32([1, 1])),
    "full": (lambda a, b, **k: ttnn.full([2], fill_value=3, **k), np.float32([3, 3])),
    "likes": (lambda a, b, **k: ttnn.add(ttnn.zeros_like(a), ttnn.ones_like(a), **k), np.ones_like(A)),
    "split by sizes": (lambda a, b, **k: ttnn.split(a, [1, 3], -1, **k)[1], A[..., 1:]),
    "split by a size": (lambda a, b, **k: ttnn.split(a, 2, 1, **k)[1], A[:, 2:]),
    "repeat": (lambda a, b, **k: ttnn.repeat(a, ttnn.Shape([2, 1, 3, 2]), **k), np.tile(A, (2, 1, 3, 2))),
    "repeat_interleave": (lambda a, b, **k: ttnn.repeat_interleave(a, 3, dim=-2, **k), A.repeat(3, -2)),
    "gather": (lambda a, b, **k: ttnn.gather(a, -1, ttnn.argmax(a, -1, True), **k), A.max(-1, keepdims=True)),
    "scatter": (
        lambda a, b, **k: ttnn.scatter(a, -1, ttnn.argmax(a, -1, True), ttnn.zeros([2, 3, 1], ttnn.float32), **k),
        A * (A.max(-1, keepdims=True) > A),
    ),
    "on a grid": (lambda a, b, **k: ttnn.matmul(a, b, True, core_grid=ttnn.CoreGrid(x=8, y=7), **k), A.mT @ B),
    "concat_heads": (
        lambda a, b, **k: ttnn.experimental.nlp_concat_heads(ttnn.from_numpy(split(HEADS, 4)), **k),
        HEADS,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_match_numpy_wherever_the_result_is_placed(engine, name):
    op, expected = CASES[name]
    a, b = ttnn.from_numpy(A), ttnn.from_numpy(B)
    for asked, given in (
        ({}, ttnn.DRAM_MEMORY_CONFIG),
        ({"memory_config": ttnn.L1_MEMORY_CONFIG}, ttnn.L1_MEMORY_CONFIG),
    ):
        result = op(a, b, **asked)
        np.testing.assert_array_equal(result.to_numpy(), expected, strict=True)
        assert result.memory_config() == given


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (ttnn.abs, np.abs),
        (ttnn.neg, np.negative),
        (ttnn.sign, np.sign),
        (ttnn.exp, np.exp),
        (ttnn.log, np.log),
        (ttnn.sqrt, np.sqrt),
        (ttnn.rsqrt, lambda x: x**-0.5),
        (ttnn.reciprocal, np.reciprocal),
        (ttnn.sin, np.sin),
        (ttnn.cos, np.cos),
        (ttnn.tanh, np.tanh),
        (ttnn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (ttnn.relu, lambda x: x * (x > 0)),
        (ttnn.silu, lambda x: x / (1 + np.exp(-x))),
        (ttnn.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
        (lambda x: ttnn.pow(x, 3.0), lambda x: x**3),
        (lambda x: ttnn.softmax(x, dim=1), softmax),
        (
            lambda x: ttnn.moreh_softmax_backward(ttnn.softmax(x, 1), x, 1),
            lambda x: softmax(x) * (x - (softmax(x) * x).sum(1, keepdims=True)),
        ),
    ],
)
def test_functions_match_numpy(op, reference):
    with np.errstate(invalid="ignore"):
        expected = reference(A.astype(np.float64) - 2.5)
    np.testing.assert_allclose(op(ttnn.from_numpy(A - 2.5)).to_numpy(), expected, 1e-5, 1e-6)


def test_a_tensor_from_an_array():
    tensor = ttnn.Tensor(A, ttnn.bfloat16, None, ttnn.TILE_LAYOUT)
    ttnn.event_synchronize(mesh_event=ttnn.record_event(mesh_device=tensor.device(), cq_id=0))
    ttnn.synchronize_device(tensor.device())
    assert (tensor.dtype, tensor.layout) == (ttnn.bfloat16, ttnn.TILE_LAYOUT)
    assert tensor.storage_type() == ttnn.StorageType.DEVICE
    np.testing.assert_array_equal(tensor.to_numpy(), A)


def test_create_qkv_heads():
    q, kv, both = (ttnn.from_numpy(each) for each in (HEADS, -HEADS, np.concatenate([HEADS, -HEADS], -1)))
    expected = split(HEADS, 4), split(-HEADS[..., :8], 2), split(-HEADS[..., 8:], 2)
    apart = ttnn.experimental.create_qkv_heads(q, kv, num_heads=4, num_kv_heads=2, transpose_k_heads=False)
    query, key, value = ttnn.experimental.nlp_create_qkv_heads(both, num_heads=4, num_kv_heads=2)
    for results in apart, (query, ttnn.transpose(key, -2, -1), value):
        for result, array in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result.to_numpy(), array)


def test_raw_tensor_members():
    tensor = ttnn.from_numpy(A, ttnn.bfloat16)
    assert (list(tensor.shape), tensor.shape[-1], tensor.padded_shape) == ([2, 3, 4], 4, (2, 32, 32))
    assert (tensor.dtype, tensor.get_layout(), tensor.logical_volume()) == (ttnn.bfloat16, ttnn.TILE_LAYOUT, 24)
    x = ttnn.from_numpy([4.0])
    results = x * 2.0, 2.0 * x, x + 1, 1 + x, x - 1, 1 - x, x / 2, 2 / x, -x
    assert [each.item() for each in results] == [8, 8, 5, 5, 3, -3, 2, 0.5, -4]


def test_deallocate_frees_the_cards_memory_while_the_name_lives():
    def used():
        view = ttnn.device.get_memory_view(None, ttnn.BufferType.DRAM)
        return view.total_bytes_allocated_per_bank * view.num_banks

    with ttnn.configure(card="n150"):
        gc.collect()
        before = used()
        tensor = ttnn.from_numpy(np.ones((384, 256), np.float32))
        assert used() - before == 384 * 256 * 4
        for free in ttnn.deallocate, ttnn.Tensor.deallocate:
            free(tensor)
            assert used() == before
        del tensor
        assert used() == before


@pytest.mark.parametrize(
    "call", [ttnn.deallocate, ttml.core.zeros_like, ttml.core.ones_like, lambda x: ttnn.concat([x.get_value(), x], 0)]
)
def test_raw_functions_name_the_way_out_of_a_wrapped_tensor(call):
    with pytest.raises(TypeError, match="get_value"):
        call(ttml.tensor([1.0]))


def test_deallocate_spares_other_views():
    tensor = ttnn.from_numpy(A)
    view = ttnn.transpose(tensor, 0, 2)
    ttnn.deallocate(tensor)
    np.testing.assert_array_equal(view.to_numpy(), A.T)


@pytest.mark.parametrize(("card", "arch"), [("n150", "wormhole_b0"), ("p150", "blackhole")])
def test_the_card_is_named(card, arch):
    with ttnn.configure(card=card):
        assert (ttnn.get_arch_name(), ttnn.get_num_devices() >= 1) == (arch, True)
        assert (ttnn.device.is_blackhole(), ttnn.device.is_wormhole_b0()) == (card == "p150", card == "n150")


def test_data_type_has_ttnns_members_and_one_for_masks():
    expected = {"BFLOAT16", "FLOAT32", "UINT32", "BFLOAT8_B", "BFLOAT4_B", "UINT8", "UINT16", "INT32", "FP8_E4M3"}
    assert set(ttnn.DataType.__members__) == {*expected, "INVALID"}
    assert set(ttnn.DataType) - set(ttnn.DataType.__members__.values()) == {ttml.bool}


@pytest.mark.parametrize("module", [ttnn, ttnn.device, ttnn.distributed, ttnn.experimental])
def test_a_missing_name_says_so(module):
    with pytest.raises(AttributeError, match=r"ttnn\..*moreh_fold is not available"):
        module.moreh_fold()


def test_mistakes():
    tensor = ttnn.from_numpy(A)
    with pytest.raises(TypeError, match=r"reshape: .*get_value"):
        ttnn.reshape(ttml.Tensor(tensor), [24])
    with pytest.raises(ValueError, match="one entry for each axis"):
        ttnn.slice(tensor, [0], [1])
    with pytest.raises(ValueError, match="3 values do not fill"):
        ttnn.from_buffer([1, 2, 3], [2, 2], ttnn.uint32)


def test_scatter_takes_a_corner_of_its_source_in_the_inputs_dtype(engine):
    x, index = ttnn.zeros([1, 3], ttnn.bfloat16), ttml.tensor([[2, 0]]).value
    assert ttnn.scatter(x, 1, index, ttml.tensor([[1.001, 2.001, 3.001]]).value).to_numpy().tolist() == [[2, 0, 1]]
    with pytest.raises(ValueError, match=r"index of shape \(1, 2\) must fit inside src's shape \(2,\)"):
        ttnn.scatter(x, 1, index, ttnn.ones([2]))
