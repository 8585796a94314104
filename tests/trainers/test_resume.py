"""However a run is stopped, resuming it gives the bits of a run that never was."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.trainers.runs import losses, saved_bits, tiny
from tests.trainers.test_mpi import ENVIRONMENT
from ttml import checkpointing
from ttml.trainers import TrainerCallback, read_metrics, train


class After(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, trainer, step, loss, lr):
        if step == self.step:
            self.action()


def saved_step(folder):
    path = folder / "model.safetensors"
    return checkpointing.read_header(path)["step"] if path.exists() else 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_signal_saves_and_the_run_resumes_exactly(corpus, tmp_path, engine, number):
    if number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN:
        pytest.skip("under nohup")
    config, handler = tiny(corpus, gradient_accumulation_steps=2), signal.getsignal(number)
    straight, stopped = train(config).folder, tmp_path / "stopped"
    with pytest.raises(SystemExit) as exit:
        train(config, out=stopped, callbacks=[After(2, lambda: os.kill(os.getpid(), number))])
    assert (exit.value.code, saved_step(stopped), signal.getsignal(number)) == (128 + number, 3, handler)
    train(out=stopped, resume=True)
    assert read_metrics(stopped) == read_metrics(straight)
    assert saved_bits(stopped) == saved_bits(straight)


def test_twenty_kills_at_random_moments_change_nothing(corpus, tmp_path):
    config = tiny(corpus, max_steps=100, model_save_interval=1, eval_every=10)
    started = time.perf_counter()
    straight, killed = train(config).folder, tmp_path / "killed"
    seconds_a_step, moments = (time.perf_counter() - started) / 100, random.Random(0)
    processes = multiprocessing.get_context("fork")

    def run(began, first_step_done):
        class Stall(TrainerCallback):  # so that a late kill cannot find the run finished
            def on_train_begin(self, trainer):
                self.last = trainer.step + 4

            def on_step_end(self, trainer, step, loss, lr):
                first_step_done.set()
                time.sleep(60 * (step == self.last))

        began.set()
        train(config, out=killed, resume=True, callbacks=[Stall()])

    for attempt in range(20):
        events = processes.Event(), processes.Event()
        child = processes.Process(target=run, args=events)
        child.start()
        try:
            assert events[attempt % 4 > 0].wait(60)  # every fourth kill lands in the start-up
            time.sleep(moments.uniform(0, 3 * seconds_a_step))
        finally:
            child.kill()
            child.join()
        assert child.exitcode == -signal.SIGKILL
    assert 0 < saved_step(killed) < 100
    train(config, out=killed, resume=True)
    assert read_metrics(killed) == read_metrics(straight)
    assert saved_bits(killed) == saved_bits(straight)
    assert {path.name for path in killed.iterdir()} == {path.name for path in straight.iterdir()}


@pytest.mark.parametrize(("crash_after", "saved"), [(2, 0), (5, 3)])
def test_resume_trims_the_metrics_or_starts_afresh(corpus, tmp_path, crash_after, saved):
    config, crashed = tiny(corpus, model_save_interval=3), tmp_path / "crashed"
    with pytest.raises(ZeroDivisionError):
        train(config, out=crashed, callbacks=[After(crash_after, lambda: 1 / 0)])
    with (crashed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 6, "lo')
    assert saved_step(crashed) == saved
    train(out=crashed, resume=True)
    assert (crashed / "metrics.jsonl").read_text() == (train(config).folder / "metrics.jsonl").read_text()


def test_a_finished_run_can_be_extended(corpus):
    folder = train(tiny(corpus, max_steps=3)).folder
    train(out=folder, resume=True, overrides={"max_steps": 8})
    assert losses(folder) == losses(train(tiny(corpus)).folder)


def test_steps_that_a_run_has_passed_are_refused(corpus):
    folder = train(tiny(corpus, max_steps=3)).folder
    with pytest.raises(ValueError, match="is at step 3, past the 2 asked for"):
        train(out=folder, resume=True, overrides={"max_steps": 2})


def test_a_run_inside_its_corpus_does_not_read_its_own_metrics(corpus):
    folder = train(tiny(corpus.parent, max_steps=3)).folder
    train(out=folder, resume=True, overrides={"max_steps": 8})
    assert losses(folder) == losses(train(tiny(corpus)).folder)


@pytest.mark.parametrize("adapters", [{}, {"lora_config": {"target_modules": ["qkv"], "lora_dropout": 0.1}}])
def test_a_fine_tune_resumes_without_the_model_that_it_started_from(corpus, adapters):
    base = train(tiny(corpus, max_steps=1)).folder
    config = tiny(corpus, from_model=str(base)) | adapters
    straight, halted = (train(config, overrides={"max_steps": steps}).folder for steps in (4, 2))
    shutil.rmtree(base)
    train(out=halted, resume=True, overrides={"max_steps": 4})
    assert saved_bits(halted) == saved_bits(straight)


def test_the_mlp_resumes_in_the_middle_of_its_second_epoch(corpus):
    changes = {"batch_size": 1024, "hidden_features": [16], "num_epochs": 2}
    straight, halted = (train("mlp", overrides=changes | more).folder for more in ({}, {"max_steps": 5}))
    train("mlp", out=halted, resume=True, overrides=changes)
    assert len(losses(straight)) == 8
    assert saved_bits(halted) == saved_bits(straight)


def test_resume_refuses_another_config_or_other_data(corpus):
    folder = train(tiny(corpus)).folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match=r"optimizer.lr was 0.003 and is now 0.1"):
        train(out=folder, resume=True, overrides={"lr": 0.1})
    corpus.write_text(corpus.read_text("utf-8")[::-1], "utf-8")
    with pytest.raises(ValueError, match="the data has changed"):
        train(out=folder, resume=True)
    assert {path: path.read_bytes() for path in before} == before


def test_a_run_never_takes_a_folder_that_is_in_use(corpus, tmp_path):
    config = tiny(corpus, max_steps=2)

    def second_run():
        with pytest.raises(FileExistsError, match="still writing"):
            train(config, out="first", resume=True)

    train(config, out="first", callbacks=[After(1, second_run)])
    with pytest.raises(FileExistsError, match="holds another run"):
        train(config, out="first")
    with pytest.raises(FileExistsError, match="is not a run's folder"):
        train(config, out=tmp_path, resume=True)
    assert train(config).folder != train(config).folder


@pytest.mark.parametrize("ruin", [1e30, float("inf")])
def test_a_diverged_run_keeps_its_good_checkpoint(corpus, tmp_path, ruin):
    class Ruin(TrainerCallback):
        def on_step_end(self, trainer, step, loss, lr):
            for tensor in trainer.parameters.values() if step == 3 else ():
                tensor.set_value(tensor.value * ruin)

    with pytest.raises(FloatingPointError, match="after step 3"):
        train(tiny(corpus, model_save_interval=1), out="run", callbacks=[Ruin()])
    assert saved_bits(tmp_path / "run") == saved_bits(train(tiny(corpus, max_steps=2)).folder)


def test_a_signal_that_also_ends_the_reader_of_the_output_saves(corpus, tmp_path):
    Path("run.yaml").write_text(yaml.dump(tiny(corpus, max_steps=10**6, model_save_interval=0, logging_interval=1)))
    script = "import sys, ttml.cli; sys.modules['tensorboardX'] = None; sys.exit(ttml.cli.main(sys.argv[1:]))"
    command = [sys.executable, "-c", script, "train", "run.yaml", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT) as run:
        next(line for line in run.stdout if line.startswith(b"step"))
        run.stdout.close()
        run.terminate()
    assert run.returncode in (128 + signal.SIGTERM, 128 + signal.SIGPIPE)
    assert saved_step(tmp_path / "run") == len(losses("run")) > 0


@pytest.mark.parametrize("call", ["fcntl.flock", "os.chmod", "os.fsync"])
def test_a_file_system_may_refuse_locks_modes_and_flushes(corpus, monkeypatch, call):
    def refuse(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(call, refuse)
    assert saved_step(train(tiny(corpus, max_steps=1), out="run").folder) == 1


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", ".ttml-run"])
def test_litter_and_a_failed_start_leave_a_folder_free(corpus, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).touch()
    assert saved_step(train(tiny(corpus, max_steps=1), out="run").folder) == 1
