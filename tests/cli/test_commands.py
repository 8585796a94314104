import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.trainers.runs import TEXT, losses, tiny
from ttml.cli import main
from ttml.device import settings


@pytest.fixture
def ttml_(corpus, capsys):
    """Runs a command line beside `tiny.yaml`, and gives its status, output and errors."""
    Path("tiny.yaml").write_text(yaml.dump(tiny(corpus, max_steps=2)))

    def run(line):
        return main(shlex.split(line)), *capsys.readouterr()

    return run


def test_with_no_arguments_gpt_small_trains_on_the_built_in_text(ttml_):
    status, printed, _ = ttml_("train --steps 1 --set sample_tokens=4 --set final_validation_tokens=768")
    assert status == 0
    assert re.fullmatch(
        r"8\d\d,\d{3} parameters .* runs/gpt-small-1\nno --data, .*manual\nstep 1/1: .*\n\nval loss \d\.\d{4}\n",
        printed,
        re.S,
    )


def test_the_mlp_learns_its_generated_images(ttml_):
    _, printed, _ = ttml_("train mlp --set num_epochs=1 --steps 100")
    assert "num_epochs 1 ends the run after step 32" in printed
    assert float(printed.rpartition("test accuracy ")[2]) > 0.9


def test_flags_reach_the_run(ttml_):
    Path("old text.txt").write_text(TEXT, "cp1252", newline="\r\n")
    ttml_("train tiny.yaml --out clean --steps 3 --set lr=1e-2")
    ttml_("train tiny.yaml --out 'my run' --data 'old text.txt' --encoding cp1252 --set optimizer.lr=0.01")
    _, printed, _ = ttml_("train --out 'my run' --resume --steps 3 --set 'prompt=1: le' --set sample_tokens=1")
    assert "resuming my run after step 2" in printed
    assert "\n1: le" in printed
    assert losses("my run") == losses("clean")


def test_an_unknown_key_is_reported_and_the_run_goes_on(ttml_):
    with open("tiny.yaml", "a") as file:
        file.write("seed: 1\n")
    status, _, errors = ttml_("train tiny.yaml")
    assert status == 0
    assert "unknown key seed; the nearest valid key is training_config.seed" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing.yaml", "there is no config nothing.yaml"),
        ("tiny.yaml --data nothing.txt", "there is no nothing.txt"),
        ("tiny.yaml --data tiny.yaml --set max_sequence_length=512", "more than the context of 512"),
        ("tiny.yaml --encoding klingon", "--encoding 'klingon' is unknown"),
        ("tiny.yaml --encoding ascii", "name its encoding with --encoding"),
        ("tiny.yaml --steps 0", "max_steps must be a whole number of 1 or more"),
        ("tiny.yaml --set lr", "KEY=VALUE"),
        ("tiny.yaml --set lr=", "KEY=VALUE"),
        ("tiny.yaml --set dropout=0", "did you mean transformer_config.dropout_prob or"),
        ("tiny.yaml --set param_groups=[a]", "param_groups is ['a']"),
        ("tiny.yaml --set hidden_features=[8]", "keep to one model"),
        (".", "is a folder, not a config"),
        ("tiny.yaml --set bach_size=2", "did you mean training_config.batch_size"),
        ("tiny.yaml --set num_heads=5", "embedding_dim 32 must be a multiple of num_heads 5"),
        ("tiny.yaml --set optimizer.type=Lion", "unknown type 'Lion'"),
        ("tiny.yaml --set model_type=bert", "use gpt2 or llama"),
        ("tiny.yaml --set prompt=ß", "'ß'"),
        ("tiny.yaml --set top_p=2", "top_p must be a number from 0 to 1"),
        ("tiny.yaml --set mesh_shape=[1,3] --set enable_ddp=yes", "batch_size 8 does not divide over 3"),
        ("tiny.yaml --set mesh_shape=[1,3] --set enable_tp=yes --set model_type=llama", "3"),
        (
            "tiny.yaml --set mesh_shape=[1,2] --set enable_tp=yes --set model_type=qwen3",
            "model_type gpt2 or llama",
        ),
        ("tiny.yaml --set enable_sp=yes", "sequence parallelism is not supported"),
        ("tiny.yaml --resume", "--resume needs --out"),
        ("tiny.yaml --out tiny.yaml", "tiny.yaml: Not a directory"),
        ("mlp --set input_features=10", "an image has 784 pixels"),
        ("mlp --data .", "has no train-images"),
        ("lora", "name one with --from"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(ttml_, arguments, message):
    status, _, errors = ttml_(f"train {arguments}")
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
    assert not Path("runs").exists()


@pytest.mark.parametrize("arguments", ["--steps many", "--data ''", "--out ''", "--from ''"])
def test_a_bad_argument_is_one_line(ttml_, capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        ttml_(f"train tiny.yaml {arguments}")
    assert capsys.readouterr().err.count("\n") == 1


def test_data_in_the_place_of_the_config_is_pointed_to_its_option(ttml_):
    Path("play.txt").write_text("All:\nSpeak, speak.\n")
    assert "put --data before it" in ttml_("train play.txt")[2]


def test_the_bar_shows_every_figure_in_80_columns(ttml_, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda file: (79, 24))
    last = ttml_("train tiny.yaml")[2].rpartition("\r")[2]
    assert re.fullmatch(r"2/2 \|.+\| 00:00 left, loss \S+, val loss \S+, \S+ tokens/s\n", last)


def test_a_reader_that_has_left_is_no_mistake(ttml_):
    ttml_("train tiny.yaml --out run")
    reader, writer = os.pipe()
    os.close(reader)
    program = "import sys, ttml.cli; sys.exit(ttml.cli.main(['generate', 'run', '--prompt', 'le']))"
    result = subprocess.run([sys.executable, "-c", program], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_estimate_says_what_does_not_fit(ttml_):
    status, printed, _ = ttml_("estimate tiny.yaml --card N150 --set embedding_dim=16384 --by op")
    assert status == 0
    assert re.search(
        r"estimated time.*at worst.*does not fit: \d\d\.\d\d GiB of 12.00 GiB.*optimizer.*fits: none.*adamw",
        printed,
        re.S,
    )


def test_info_shows_the_settings(ttml_, engine):
    facts = dict(line.split(maxsplit=1) for line in ttml_("info")[1].splitlines())
    assert facts["engine"].startswith(engine)
    assert facts["threads"] == str(settings.thread_count())
    assert facts.keys() >= {"version", "CPU", "card"}
