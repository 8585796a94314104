import numpy as np
import pytest

from benchmarks import card_figures, cost_model
from ttml.device.card import cost

COLUMNS = "card,grid,config,trace,m,k,n,dtype,fidelity,in0_memory,in1_memory,out_memory,time_ns"
PUBLISHED = """\
n150,8x8,default,1,2048,2048,2048,bfloat16,HiFi2,DRAM,DRAM,DRAM,298922
n150,8x8,default,1,3072,3072,3072,bfloat8_b,LoFi,DRAM,DRAM,DRAM,438800
p150,11x10,default,1,2560,4224,4224,bfloat16,HiFi2,DRAM,DRAM,DRAM,392005
p150,13x10,default,1,3840,6656,6656,bfloat4_b,LoFi,DRAM,DRAM,DRAM,562322
p150,13x10,tuned,1,4160,4160,4160,bfloat16,HiFi4,DRAM,DRAM,DRAM,909598
"""


@pytest.fixture(scope="module")
def published():
    return list(cost_model.published())


@pytest.fixture
def timings(shared_data, published):
    return [*published, *cost_model.read_matmuls(shared_data / "matmul-measured.csv")]


def spread(errors):
    """The median, the 90th percentile and the worst."""
    return np.percentile(abs(errors), [50, 90, 100])


def test_a_few_published_matmuls(tmp_path):
    (tmp_path / "times.csv").write_text(f"{COLUMNS}\n{PUBLISHED}")
    ratios = cost_model.Comparison(list(cost_model.read_matmuls(tmp_path / "times.csv"))).ratios(cost.FITTED)
    np.testing.assert_allclose(ratios, np.ones(5), rtol=0.15)


@pytest.mark.parametrize(("kind", "bounds"), [("step", [0.04, 0.065, 0.07]), ("program", [0.09, 0.155, 0.26])])
def test_the_shipped_constants_give_the_published_times(published, kind, bounds):
    np.testing.assert_array_less(spread(cost_model.errors(published, kind)), bounds)


def test_a_profile_gives_the_time_that_was_scored(published):
    figure = card_figures.STEPS[0]
    assert figure.run().wall_seconds / figure.value - 1 == pytest.approx(cost_model.errors(published, "step")[0])


def test_published_memory():
    np.testing.assert_array_less(abs(cost_model.memory_errors()), 0.005)


def test_the_stated_error_is_that_of_steps_left_out(timings):
    median, _, worst = spread(cost_model.left_out_errors(timings, "step"))
    assert (median, worst) == pytest.approx(cost.STEP_ERROR, abs=0.006)


@pytest.mark.parametrize(
    ("kind", "rows", "bounds"), [("program", 22, [0.11, 0.27, 0.35]), ("default matmul", 78, [0.07, 0.25, 0.57])]
)
def test_error_with_each_left_out(timings, kind, rows, bounds):
    errors = cost_model.left_out_errors(timings, kind)
    assert len(errors) == rows
    np.testing.assert_array_less(spread(errors), bounds)


def test_error_with_each_model_left_out(timings):
    np.testing.assert_array_less(abs(cost_model.left_out_errors(timings, "step", cost_model.model_of)), 0.105)


def test_error_at_hifi4_which_was_never_fitted(timings):
    np.testing.assert_array_less(spread(cost_model.errors(timings, "tuned matmul")), [0.055, 0.13, 0.235])


def test_the_shipped_constants_are_the_fit(timings):
    np.testing.assert_allclose(cost.FITTED, cost_model.fit(timings), rtol=0.02)
