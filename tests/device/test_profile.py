import json
from functools import partial

import numpy as np
import pytest

from tests.device import training
from ttml import device
from ttml.device.card import scopes
from ttml.device.ops import creation, views
from ttml.device.runtime.context import current_device


@pytest.fixture(scope="module")
def step():
    with device.dry_run(), device.profile() as profile:
        model = training.nanogpt()
        training.step(model, training.adamw(model))
    return profile


def only_program(function, *shapes):
    with device.dry_run():
        operands = [creation.empty(shape) for shape in shapes]
        with device.profile() as profile:
            function(*operands)
    (program,) = profile.programs
    return program


def test_a_program_reports_its_schedule_and_traffic():
    program = only_program(device.add, (100, 1, 320), (100, 1, 320))
    assert (program.tiles, program.blocks, program.cores, program.passes) == (1000, 2, 64, 3)
    assert program.bytes == 3 * 1000 * 2048
    assert program.padding == 31 / 32


def test_a_broadcast_operand_is_read_once():
    program = only_program(lambda a, b: a + views.broadcast_to(b, a.shape), (8, 64, 64), (64, 64))
    assert program.bytes == (32 + 4 + 32) * 2048


@pytest.mark.parametrize(
    ("function", "side", "bound"),
    [(device.add, 32, "dispatch"), (device.add, 4096, "DRAM"), (device.matmul, 4096, "compute")],
)
def test_a_program_says_what_bounds_it(function, side, bound):
    assert only_program(function, (side, side), (side, side)).bound == bound


def test_no_estimate_beats_the_cards_peaks():
    def share_of_peak(**settings):
        matmul = partial(device.matmul, compute_kernel_config=device.ComputeKernelConfig(**settings))
        return 2 * 4096**3 / 65.5e12 / only_program(matmul, (4096, 4096), (4096, 4096)).seconds

    # From DRAM at HiFi4, the n150's published shares are 0.66 and 0.83. A float32 DST adds spills of partial sums.
    assert 0.7 < share_of_peak(fp32_dest_acc_en=False) < 1
    assert 0.66 < share_of_peak() < share_of_peak(fp32_dest_acc_en=False)
    total = only_program(device.add, (4096, 4096), (4096, 4096))
    assert 0.6 < 3 * 2 * 4096**2 / 288e9 / total.seconds < 0.92


def test_programs_carry_their_module_in_both_directions(step):
    layer = [each for each in step.programs if each.module == "NanoGPT/blocks/1/mlp/fc1" and each.name == "matmul"]
    assert [each.is_backward for each in layer] == [False, True, True]
    assert {each.module for each in step.programs if "adamw" in each.name} == {"optimizer"}
    assert (scopes.thread.current.path, scopes.thread.current.is_backward) == ("", False)
    assert not current_device.observers


def test_checks_on_the_host_are_not_programs(step):
    assert not [each for each in step.programs if "check" in each.name]


@pytest.mark.parametrize(
    ("by", "label"), [("op", "matmul"), ("module", "NanoGPT/blocks/*/mlp/fc1"), ("program", "adamw")]
)
def test_a_table_adds_up(step, by, label):
    _, *rows = step.table(by).splitlines()
    assert any(row.startswith(label) for row in rows)
    assert sum(float(row.split()[-5]) for row in rows) == pytest.approx(step.seconds * 1e3, abs=5e-4 * len(rows))


def test_the_summary_keeps_host_time_apart(step):
    assert step.host_seconds == pytest.approx(48e-6 * len(step.programs))
    assert f"{step.seconds * 1e3:.3f} ms on the device" in str(step)
    with pytest.raises(ValueError, match="choose from op, module, program"):
        step.table("layer")


def test_the_trace_lays_programs_end_to_end(step, tmp_path):
    step.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for track in (1, 2):
        spans = [each for each in events if each["ph"] == "X" and each["tid"] == track]
        starts, lengths = (np.array([each[key] for each in spans]) * 1000 for key in ("ts", "dur"))
        assert not (starts % 1).any()  # viewers count in whole nanoseconds
        assert (starts + lengths).tolist() == [*starts[1:], round(step.seconds * 8e6) * 125]
    assert [each["name"] for each in spans] == [each.name for each in step.programs]
    assert max(each["args"]["bytes"] for each in events if each["ph"] == "C") == step.peak_dram_bytes


def test_the_picture_shows_both_directions(step, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    step.save_plot(tmp_path / "step.png")
    pixels = np.round(image.imread(tmp_path / "step.png")[..., :3] * 255)
    for colour in ((0x56, 0xB4, 0xE9), (0xCC, 0x79, 0xA7)):
        assert (pixels == colour).all(axis=-1).mean() > 0.01


def test_an_empty_profile_prints_but_is_not_drawn(tmp_path):
    with device.profile() as profile:
        pass
    assert "0 programs" in str(profile)
    with pytest.raises(ValueError, match="no programs"):
        profile.save_plot(tmp_path / "empty.png")


def test_the_legend_of_a_step_that_does_not_fit_stays_inside_the_picture(tmp_path, monkeypatch):
    figure_type, saved = pytest.importorskip("matplotlib.figure").Figure, []
    monkeypatch.setattr(figure_type, "savefig", lambda figure, *_, **__: saved.append(figure))
    with device.dry_run(), device.profile() as profile:
        training.backward(training.nanogpt(), batch=200_000)
    profile.save_plot(tmp_path / "step.png")
    saved[0].draw_without_rendering()
    axes = saved[0].axes[0]
    legend, frame = axes.get_legend().get_window_extent(), axes.get_window_extent()
    assert frame.x0 < legend.x0 < legend.x1 < frame.x1
    assert (axes.get_ylabel(), len(axes.get_legend().get_texts())) == ("GiB", 4)


def test_the_picture_has_all_the_time_whatever_bounds_it(tmp_path, monkeypatch):
    figure_type, saved = pytest.importorskip("matplotlib.figure").Figure, []
    monkeypatch.setattr(figure_type, "savefig", lambda figure, *_, **__: saved.append(figure))
    with device.dry_run(), device.profile() as profile:
        training.backward(training.nanogpt())
    assert "latency" in {each.bound for each in profile.programs}
    profile.save_plot(tmp_path / "step.png")
    assert sum(bar.get_width() for bar in saved[0].axes[1].patches) == pytest.approx(profile.seconds * 1e3)
