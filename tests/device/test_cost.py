import numpy as np
import pytest

from benchmarks import cost_model
from ttml.device.card import cost

COLUMNS = "card,grid,config,trace,m,k,n,dtype,fidelity,in0_memory,in1_memory,out_memory,time_ns"
PUBLISHED = """\
n150,8x8,default,1,2048,2048,2048,bfloat16,HiFi2,DRAM,DRAM,DRAM,298922
n150,8x8,default,1,3072,3072,3072,bfloat8_b,LoFi,DRAM,DRAM,DRAM,438800
p150,11x10,default,1,2560,4224,4224,bfloat16,HiFi2,DRAM,DRAM,DRAM,392005
p150,13x10,default,1,3840,6656,6656,bfloat4_b,LoFi,DRAM,DRAM,DRAM,562322
p150,13x10,tuned,1,4160,4160,4160,bfloat16,HiFi4,DRAM,DRAM,DRAM,909598
"""


@pytest.fixture
def timings(shared_data):
    return list(cost_model.read_timings(shared_data / "matmul-measured.csv"))


def test_a_few_published_times(tmp_path):
    (tmp_path / "times.csv").write_text(f"{COLUMNS}\n{PUBLISHED}")
    ratios = cost_model.ratios(list(cost_model.read_timings(tmp_path / "times.csv")), cost.FITTED)
    np.testing.assert_allclose(ratios, np.ones(5), rtol=0.15)


def test_error_with_each_shape_left_out(timings):
    errors = cost_model.left_out_errors([each for each in timings if each.is_default])
    assert len(errors) == 78
    assert np.median(errors) <= 0.15
    assert np.percentile(errors, 90) <= 0.35


def test_error_at_hifi4_which_was_never_fitted(timings):
    errors = abs(cost_model.ratios([each for each in timings if each.fidelity == "HiFi4"], cost.FITTED) - 1)
    assert np.median(errors) <= 0.15
    assert np.percentile(errors, 90) <= 0.35


def test_the_shipped_constants_are_the_fit_to_matmuls_alone(timings):
    np.testing.assert_allclose(cost.FITTED, cost_model.fit([each for each in timings if each.is_default]), rtol=0.03)


@pytest.mark.xfail(strict=True, reason="45% low: most ops declare none of the programs that tt-train adds to them")
def test_the_published_nanogpt_step():
    assert cost_model.nanogpt_step().seconds == pytest.approx(74.4e-3, rel=0.3)
