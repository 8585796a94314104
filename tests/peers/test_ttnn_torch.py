from concurrent.futures import ThreadPoolExecutor

import pytest

import ttml
import ttml.device as ttnn

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
def test_a_round_trip_keeps_values_and_dtype(dtype):
    given = (torch.arange(12).reshape(3, 4) / 7).to(dtype).T
    raw = ttnn.from_torch(given)
    assert raw.layout == ttnn.ROW_MAJOR_LAYOUT
    torch.testing.assert_close(ttnn.to_torch(ttnn.tilize_with_zero_padding(raw)), given, rtol=0, atol=0)


def test_conversions_from_several_threads():
    given = [torch.randn(40, 50, requires_grad=True) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        raws = list(pool.map(lambda each: ttnn.from_torch(each, dtype=ttnn.bfloat16), given))
    assert all(torch.equal(ttnn.to_torch(raw), each.bfloat16()) for raw, each in zip(raws, given, strict=True))


def test_token_ids_on_a_mesh():
    ids = torch.tensor([[1, 2], [3, 4_000_000_000]])
    mapper = ttml.open_device_mesh((2, 1)).axis_mapper(None, 0)
    try:
        raw = ttnn.from_torch(ids, dtype=ttnn.uint32, mesh_mapper=mapper)
        assert raw.shape == (1, 2)
        assert torch.equal(ttnn.to_torch(raw, mesh_composer=mapper), ids)
    finally:
        ttml.close_device_mesh()
