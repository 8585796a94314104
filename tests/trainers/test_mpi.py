"""Two real ranks on this machine."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ttml
from tests.device.test_threads import FEWER_THREADS, needs_two_cores
from tests.trainers.runs import losses, saved_bits, tiny
from ttml import checkpointing, device
from ttml.trainers import open_model, read_metrics, train

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs the [mpi] extra and an MPI: pip install mpich"
)
ENVIRONMENT = {"TTML_ENGINE": "numpy", "PYTHONPATH": str(Path(ttml.__file__).parents[1])}
LOOPBACK = {"HYDRA_IFACE": "lo", "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"} if sys.platform == "linux" else {}
PREAMBLE = """
import os, signal, numpy as np, ttml
from ttml.cli import main
from ttml.trainers import SFTTrainer
from ttml.trainers.app import metrics
world = ttml.mpi.world()
metrics.Plotter.is_available = staticmethod(lambda: False)
update = SFTTrainer.update

def before_step_4_on_rank_1(action):
    SFTTrainer.update = lambda self: (self.step == 3 and world.rank == 1 and action(), update(self))
"""


def on_two_ranks(script, preamble=PREAMBLE, engine="numpy", **configs):
    for name, config in configs.items():
        Path(f"{name}.yaml").write_text(yaml.dump(config))
    environment = {name: value for name, value in os.environ.items() if name != "TTML_NUM_THREADS"}
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", preamble + script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment | ENVIRONMENT | LOOPBACK | {"TTML_ENGINE": engine}, **pipes) as job:
        try:
            printed = job.communicate(timeout=30)[0]
        except subprocess.TimeoutExpired:
            job.kill()  # its proxy then ends the ranks
            raise
    return job.returncode, printed


@needs_mpi
def test_two_ranks_match_one_process_and_resume_exactly(corpus, tmp_path):
    exact = tiny(corpus, dropout=0, dtype="float32", max_steps=20, gradient_accumulation_steps=2)
    script = """
ttml.mpi.BUCKET_ELEMENTS = 3000
assert not main("train exact.yaml --out exact".split())
assert not main("train noisy.yaml --out straight".split())
before_step_4_on_rank_1(lambda: os.kill(os.getpid(), signal.SIGTERM))
try:
    main("train noisy.yaml --out stopped".split())
except SystemExit as stop:
    assert stop.code == 143
assert not main("train --out stopped --resume".split())
"""
    status, printed = on_two_ranks(script, exact=exact, noisy=tiny(corpus))
    assert status == 0, printed
    assert printed.count("stopped after step 5;") == printed.count("resuming") == 1
    with device.configure(engine="numpy"):
        alone = read_metrics(train(exact).folder)
    assert read_metrics("exact") == [pytest.approx(record, abs=1e-4) for record in alone]
    assert losses("stopped") == losses("straight")
    assert saved_bits(tmp_path / "stopped") == saved_bits(tmp_path / "straight")


@needs_mpi
def test_ranks_share_cores_and_gradients_but_not_dropout(corpus):
    script = """
cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
assert ttml.device.settings.thread_count() == max(cores // 2, 1)
parameters = {name: ttml.tensor([float(world.rank + 5)], requires_grad=True) for name in ("both", "one", "none")}
world.copy_from_first(parameters)
assert parameters["both"].item() == 5
(parameters["both"] * (1 + 2 * world.rank)).backward()
if world.rank:
    (parameters["one"] * 8).backward()
world.average_gradients(parameters)
assert (parameters["both"].grad.item(), parameters["one"].grad.item(), parameters["none"].grad) == (2, 4, None)

def mask():
    return ttml.dropout(ttml.tensor(np.ones(64)), 0.5).to_numpy().tobytes()

ttml.manual_seed(1)
with world.own_dropout():
    assert len(set(world.gather(mask()))) == 2
assert len(set(world.gather(mask()))) == 1
try:
    ttml.trainers.app.assembly.configured_mesh({"training_config": {"batch_size": 7}}).__enter__()
except ValueError as error:
    print(error)
"""
    status, printed = on_two_ranks(script)
    assert status == 0, printed
    assert "batch_size 7 does not divide over 2 MPI ranks" in printed


@needs_mpi
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("open('lost disk')", "lost disk"),
        ("os.sys.exit(0)", "rank 1 exited while rank 0 was waiting"),
    ],
)
def test_one_failed_rank_ends_the_job_and_leaves_a_whole_checkpoint(corpus, failure, cause):
    script = f"before_step_4_on_rank_1(lambda: {failure})\nraise SystemExit(main('train run.yaml --out run'.split()))"
    status, printed = on_two_ranks(script, run=tiny(corpus, model_save_interval=2))
    assert status != 0
    assert cause in printed
    assert checkpointing.read_header("run/model.safetensors")["step"] == 2


@needs_mpi
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("world.rank or os.sys.exit('no data here')\nworld.copy_from_first({})", "rank 0 exited while rank 1"),
        ("world.copy_from_first({'w': ttml.ones(2 + world.rank, 3 - world.rank)})", "(3, 2) on rank 1 but (2, 3)"),
    ],
)
def test_ranks_that_part_ways_end_the_job(corpus, script, cause):
    status, printed = on_two_ranks(script)
    assert status != 0
    assert cause in printed


@pytest.mark.parametrize(
    "launcher",
    [
        {"PMI_SIZE": "2"},
        {"PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "2"},
        {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "5"},
        {"SLURM_STEP_NUM_TASKS": "2"},
        {"RANK": "0", "WORLD_SIZE": "2"},
        {"PMIX_RANK": "0"},
    ],
    ids=["mpich", "srun with pmix", "open mpi inside slurm", "plain srun", "torchrun", "prterun"],
)
def test_a_launcher_without_mpi4py_is_refused(corpus, tmp_path, launcher):
    script = "import sys; sys.modules['mpi4py'] = None; from ttml.cli import main; sys.exit(main(['train']))"
    environment = os.environ | ENVIRONMENT | launcher
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "install the [mpi] extra" in result.stderr
    assert f"one of {'several' if launcher == {'PMIX_RANK': '0'} else 2} MPI ranks" in result.stderr
    assert not (tmp_path / "runs").exists()


def test_tasks_can_be_declared_separate_jobs(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("TTML_MPI", "0")
    assert ttml.device.mesh.ranks.communicator.__wrapped__() is None


@needs_mpi
def test_tasks_that_mpi_does_not_connect_are_refused(corpus):
    environment = os.environ | ENVIRONMENT | LOOPBACK | {"SLURM_STEP_NUM_TASKS": "2"}
    result = subprocess.run([sys.executable, "-m", "ttml", "train"], env=environment, capture_output=True, text=True)
    assert "started 2 ranks, but mpi4py sees 1" in result.stderr


@needs_mpi
def test_ranks_keep_their_own_seeds_through_copying_and_resuming(corpus):
    script = """
from tests.trainers.test_sft import IDS, get_batch, gpt_trainer, token_batch, weights
from ttml.checkpointing import load_checkpoint, save_checkpoint

def kinds(value):
    return len(set(world.gather(value)))

ttml.manual_seed(world.rank)
np.random.seed(0)
model = ttml.modules.LinearLayer(2, 2)
optimizer = ttml.optimizers.create_optimizer({}, model.parameters())
world.copy_from_first(model.parameters())
assert kinds(ttml.randn(4).to_numpy().tobytes()) == 2
if world.is_first:
    save_checkpoint("own", None, model.parameters(), optimizer)
world.gather(None)
load_checkpoint("own", model.parameters(), optimizer)
assert (kinds(ttml.randn(4).to_numpy().tobytes()), kinds(np.random.rand())) == (2, 1)

def trainer():
    made = gpt_trainer((token_batch(*get_batch(IDS, 32, 2)) for _ in iter(int, 1)), max_steps=4, save_interval=2)
    np.random.seed(world.rank)
    return made

(straight := trainer()).train()
(resumed := trainer()).load_checkpoint("checkpoints/step_2.safetensors")
resumed.train()
assert weights(resumed) == weights(straight)
"""
    status, printed = on_two_ranks(script)
    assert status == 0, printed


def test_a_batch_must_divide_over_ranks_and_chips():
    world, mesh = ttml.mpi.World(size=2), ttml.Mesh((3, 4))
    world.check_batch_size(6, mesh)
    with pytest.raises(ValueError, match=r"8 does not divide over 2 MPI ranks of 3 data-parallel chips.* of 6"):
        world.check_batch_size(8, mesh)


@needs_mpi
def test_experts_are_balanced_by_the_tokens_of_all_ranks(corpus):
    config = tiny(corpus, "deepseek", dtype="float32", max_steps=2)
    config["transformer_config"] |= {"n_dense_layers": 0, "moe_inter_dim": 32, "q_lora_rank": 0}
    on_a_mesh = config | {"device_config": {"mesh_shape": [2, 1], "enable_ddp": True}}
    status, printed = on_two_ranks("assert not main('train run.yaml --out run'.split())", run=on_a_mesh)
    assert status == 0, printed
    with device.configure(engine="numpy"):
        alone, together = (open_model(folder).get_moe_layers()[0] for folder in (train(config).folder, "run"))
    assert together.expert_bias.tolist() == alone.expert_bias.tolist()


@needs_mpi
@needs_two_cores
def test_mpi_may_start_after_the_first_op(engine):
    status, printed = on_two_ranks(FEWER_THREADS.format(fall="ttml.mpi.world()"), preamble="", engine=engine)
    assert status == 0, printed


@needs_mpi
def test_small_updates_in_place_outlast_a_copy_between_ranks():
    script = """
average = ttml.ones(4, dtype=ttml.bfloat16)
for _ in range(100):
    average += 0.001 * (1 + world.rank)  # a seventh of the step from 1 to the next bfloat16
    world.copy_from_first({"average": average})
np.testing.assert_allclose(average.to_numpy(), 1.1, atol=2**-8)
"""
    status, printed = on_two_ranks(script)
    assert status == 0, printed
