import pytest

from benchmarks.__main__ import main
from benchmarks.race import Entry, Pace, race
from benchmarks.report import markdown
from benchmarks.results import Results
from benchmarks.sections import Suite, without_wrong_losses
from benchmarks.targets import targets
from benchmarks.workloads import WORKLOADS

MACHINE = {"cpu": "a CPU", "cores": 2, "beyond_avx2": False, "bfloat16": True, "versions": {"Python": "3"}}


def row(**seconds):
    return {
        name.replace("_", "-"): {"seconds": each, "memory": 1e6 * each, "first_loss": 1}
        for name, each in seconds.items()
    }


@pytest.fixture
def results():
    training = {
        "mlp": row(llvm=1, torch_f32=9, jax_f32=8) | {"torch-bf16": {"dropped": "too slow"}},
        "gpt-small": row(llvm=4, torch_f32=2, jax_f32=5),
    }
    return Results(MACHINE, ["python -m benchmarks"], {"training": training, "busy": {"mlp": row(usual=1, changed=3)}})


def test_targets_are_held_against_the_fastest_peer(results):
    found = {each.name: (each.measured, each.verdict, each.note) for each in targets(results)}
    assert found["`llvm` against the fastest peer: mlp"] == (8, "met", "")
    assert found["`llvm` against PyTorch's best mode: mlp"] == (9, "met", "")
    assert found["`llvm` against the fastest peer: worst"] == (
        0.5,
        "missed",
        f"gpt-small; only 2 of {len(WORKLOADS)} rows",
    )
    assert found["`llvm` against the fastest peer: geometric mean"][0] == pytest.approx(2)
    assert found["`llvm`'s peak memory over PyTorch's least: worst"][:2] == (2, "missed")
    assert found["Growth of time beside a busy process: mlp"] == (3, "missed", "")
    assert found["Import time over PyTorch's"] == (None, "not measured", "")


def test_the_report_has_the_figures_and_says_what_was_dropped(results):
    report = markdown(results)
    assert "| gpt-small | 4000 | 2000 | 5000 |" in report
    assert "- `torch-bf16`, from training (mlp): too slow" in report


def test_a_chart_is_drawn_from_the_file(results, tmp_path):
    pytest.importorskip("matplotlib", reason="charts need the [plot] extra")
    results.write(tmp_path / "run.json")
    main(["--report", "--json", str(tmp_path / "run.json"), "--chart", str(tmp_path / "run.png")])
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_only_hopeless_modes_of_peers_are_dropped():
    suite = Suite([], [], Pace(), MACHINE, probes=row(torch_f32=1, torch_bf16=4, jax_f32=1, jax_bf16=2))
    assert "4.0 times slower" in suite.reason_to_drop("torch-autocast-compiled")
    assert "nothing beyond AVX2" in suite.reason_to_drop("llvm-avx2")
    assert not any(map(suite.reason_to_drop, ["llvm", "torch-f32-compiled", "jax-bf16"]))


def test_a_run_is_saved_and_can_be_updated(tmp_path, capsys):
    options = ["-s", "training", "-c", "numpy", "--turns", "2", "--seconds", "0", "--json", str(tmp_path / "run.json")]
    main([*options, "-w", "mlp"])
    main([*options, "-w", "mlp-rank4", "--update"])
    rows = Results.read(tmp_path / "run.json").sections["training"]
    assert [each["numpy"]["calls"] for each in rows.values()] == [2, 2]
    assert rows["mlp"]["numpy"]["first_loss"] == pytest.approx(2.3, abs=0.1)
    assert rows["mlp"]["numpy"]["memory"] > 2 * 784 * 256
    assert "| mlp-rank4 |" in capsys.readouterr().out


def test_a_contender_that_fails_or_stalls_is_dropped_with_the_reason():
    assert "KeyError: 'absent'" in race({"a": Entry("numpy", "train", ("absent",))}, Pace())["a"]["dropped"]
    assert race({"a": Entry("numpy", "train", ("mlp",))}, Pace(patience=0)) == {"a": {"dropped": "no answer in 0 s"}}


def test_a_contender_with_a_wrong_first_loss_is_dropped():
    losses = {"a": 4.65, "b": 4.59, "c": 4.66, "half the work": 3.93, "broken": float("nan")}
    row = without_wrong_losses({name: {"seconds": 1.0, "first_loss": loss} for name, loss in losses.items()})
    assert [name for name, result in row.items() if "seconds" in result] == ["a", "b", "c"]
    assert row["half the work"] == {"dropped": "its first loss is 3.93, not 4.62"}
