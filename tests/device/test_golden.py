"""Outputs of real ttnn, on the host and on Tenstorrent's simulator."""

import re

import numpy as np
import pytest

from tests.device.bits import BFLOAT4_B, BFLOAT8_B, BFLOAT16, FLOAT32, assert_same_bits, upload
from ttml import device
from ttml.device import ComputeKernelConfig, DataType, Layout, MathFidelity
from ttml.device.ops import elementwise, reductions
from ttml.device.ops.copies import typecast
from ttml.device.ops.linalg import matmul, ttnn_default
from ttml.device.ops.transfer import from_bytes
from ttml.device.tensor.layout import tilize

DTYPES = {"bf16": BFLOAT16, "f32": FLOAT32, "bfp8": BFLOAT8_B, "bfp4": BFLOAT4_B}
CARDS = {"wh": "n150", "bh": "p150"}


@pytest.fixture
def formats(shared_data):
    return dict(np.load(shared_data / "golden" / "formats.npz"))


@pytest.fixture
def golden(shared_data):
    return dict(np.load(shared_data / "golden" / "ops.npz"))


@pytest.fixture(params=CARDS)
def outputs(request, engine, golden):
    """Finds one chip's outputs by a pattern, with that chip's hardware numerics in force."""

    def matching(pattern):
        found = [re.fullmatch(rf"{request.param}\.{pattern}", key) for key in golden]
        assert any(found)
        return [(match.string, golden[match.string], *match.groups()) for match in found if match]

    with device.configure(numerics="hardware", card=CARDS[request.param]):
        yield matching


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_host_conversions(formats, engine, dtype):
    cases = [key.removesuffix(".padded_shape") for key in formats if key.endswith(".padded_shape")]
    assert len(cases) == 15
    for case in cases:
        key, tensor = f"{case}.{dtype.name.lower()}", upload(formats[f"{case}.in"], dtype)
        assert_same_bits(tensor.to_numpy(), formats[key], key)
        assert tensor.padded_shape == tuple(formats[f"{case}.padded_shape"])
        if dtype is not FLOAT32:
            data = formats[f"{key}.bytes"].tobytes()
            assert tensor.to_bytes() == data, key
            assert_same_bits(from_bytes(data, tensor.shape, dtype).to_numpy(), formats[key], key)
        if dtype is BFLOAT16:
            by_rows = device.from_numpy(formats[f"{case}.in"], dtype, Layout.ROW_MAJOR)
            assert_same_bits(by_rows.to_numpy(), formats[f"{key}_row_major"], key)


@pytest.mark.parametrize("name", ["uint32", "int32", "uint16", "uint8"])
def test_integer_buffers(formats, name):
    values, data = formats[f"int_{name}.in"], formats[f"int_{name}.bytes"].tobytes()
    assert device.from_numpy(values).to_bytes() == data
    np.testing.assert_array_equal(
        from_bytes(data, values.shape, DataType[name.upper()]).to_numpy(), values, strict=True
    )


@pytest.mark.parametrize("shape", [(32, 32), (64, 96), (2, 33, 40), (40,)])
def test_tile_order(formats, shape):
    counted = np.arange(1, np.prod(shape) + 1).reshape(shape)
    np.testing.assert_array_equal(tilize(counted), formats["order." + "x".join(map(str, shape))])


def product(golden, case, fidelity, dst, l1_acc, dtype=None):
    a, b = (upload(golden[f"in.{case}.{side}"], DTYPES.get(case.removeprefix("mm_"), BFLOAT16)) for side in "ab")
    config = ComputeKernelConfig(MathFidelity[fidelity], dst == "32", l1_acc == "1") if fidelity else ttnn_default(a, b)
    return matmul(a, b, dtype=dtype, compute_kernel_config=config).to_numpy()


def test_matmul_with_k_in_one_block(golden, outputs):
    for key, expected, case, fidelity, dst, out in outputs(r"(mm_\w+)\.(\w+)\.acc(\d+)\.(\w+)"):
        assert_same_bits(product(golden, case, fidelity, dst, "0", DTYPES[out]), expected, key)


def test_matmul_in_blocks(golden, outputs):
    for key, expected, *config in outputs(r"mmblk_normal\.(\w+)\.acc(\d+)\.l1acc(\d)"):
        assert_same_bits(product(golden, "mm_normal", *config), expected, key)
    for key, expected, *config in outputs(r"mmauto\.(?:default|(\w+)\.acc(\d+)\.l1acc(\d))"):
        assert_same_bits(product(golden, "mmauto", *config), expected, key)


def test_casts(golden, outputs):
    for key, expected, source, uploaded, target in outputs(r"cast_(\w+)\.(upload_)?(\w+)"):
        values = golden[f"in.cast_{source}.x"]
        result = (
            upload(values, DTYPES[target]) if uploaded else typecast(upload(values, DTYPES[source]), DTYPES[target])
        )
        finite = np.isfinite(values)
        assert_same_bits(result.to_numpy()[finite], expected[finite], key)


def test_elementwise(golden, outputs):
    ops = {"add": elementwise.add, "sub": elementwise.subtract, "mul": elementwise.multiply, "div": elementwise.divide}
    for key, expected, source, op, fast in outputs(r"ew_(\w+)\.(add|sub|mul|div)(_fast)?"):
        a, b = (upload(golden[f"in.ew_{source}.{side}"], DTYPES[source]) for side in "ab")
        with device.configure(compute=ComputeKernelConfig(math_approx_mode=bool(fast))):
            result = ops[op](a, b).to_numpy()
        rows = 32 if source == "bf16" else 28  # the last four hold special values
        if (source, op) == ("f32", "div"):
            np.testing.assert_array_max_ulp(result[:rows], expected[:rows], 1)
        else:
            assert_same_bits(result[:rows], expected[:rows], key)


def test_bfloat16_exp_and_sums_along_an_axis(golden, outputs):
    for key, expected in outputs(r"exp_bf16\.default"):
        assert_same_bits(device.exp(upload(golden["in.exp_bf16.x"])).to_numpy(), expected, key)
    for key, expected, axis, dst in outputs(r"sum_bf16\.(last|rows)(?:\.HiFi4\.acc(\d+))?"):
        x, config = upload(golden["in.sum_bf16.x"]), dst and ComputeKernelConfig(fp32_dest_acc_en=dst == "32")
        result = device.sum(x, {"last": -1, "rows": -2}[axis], compute_kernel_config=config)
        assert_same_bits(result.to_numpy(), expected, key)


def test_ops_without_an_exact_rule_are_as_close_as_the_docs_say(golden, outputs):
    for key, expected, source in outputs(r"exp_(\w+)\.default"):
        if source == "f32":
            result = device.exp(upload(golden["in.exp_f32.x"], FLOAT32)).to_numpy()
            np.testing.assert_allclose(result.ravel()[:-16], expected.ravel()[:-16], 3e-7, atol=2e-38, err_msg=key)
    for key, expected, source, axis in outputs(r"sum_(\w+)\.(last|rows|all)"):
        x = upload(golden[f"in.sum_{source}.x"], DTYPES[source])
        result = reductions.sum(x, {"last": -1, "rows": -2, "all": None}[axis]).to_numpy()
        assert abs(result - expected).max() <= (2.0**-7 if source == "bf16" else 3e-7) * abs(expected).max(), key
    for key, expected in outputs(r"softmax_bf16\.default"):
        result = device.softmax(upload(golden["in.softmax_bf16.x"])).to_numpy()
        np.testing.assert_allclose(result, expected, 0.06, err_msg=key)
