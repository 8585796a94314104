from pathlib import Path

import numpy as np
import pytest

from ttml.common import config
from ttml.common.config import DeviceConfig, TrainingConfig, TransformerConfig, load_config
from ttml.common.config_schema import read_config
from ttml.common.model_factory import TransformerModelFactory
from ttml.models.llama import LlamaRopeScalingConfig

CLEAN = """\
training_config:
  batch_size: 10
  max_steps: 5000
  use_clip_grad_norm: true
  tokenizer_type: char
  optimizer:
    lr: 0.0003
"""
MEANING = {
    "batch_size": 10,
    "max_steps": 5000,
    "use_clip_grad_norm": True,
    "tokenizer_type": "char",
    "optimizer": {"lr": 3e-4},
}


@pytest.fixture
def typed(tmp_path):
    """The clean config with one replacement, as a file."""

    def write(old="", new=""):
        assert old in CLEAN
        (path := tmp_path / "my config.yaml").write_bytes(CLEAN.replace(old, new).encode())
        return path

    return write


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("training_config", "\ufefftraining_config"),
        ("\n", "\r\n"),
        (" ", "\xa0"),
        ("\n", "  # é\n\n"),
        *(("0.0003", each) for each in ("3e-4", "3E-4", "3.0e-4", ".3e-3", '"3e-4"', "${RATE}")),
        *(("true", each) for each in ("True", "yes", "ON", "'true'")),
        *(("5000", each) for each in ("5e3", "5_000", "5000.0")),
        ("10", "010"),
        ("char", "Char"),
        ("  max_steps", "  seed:\n  max_steps"),
    ],
)
def test_a_config_as_people_type_it_means_the_same(typed, monkeypatch, old, new):
    monkeypatch.setenv("RATE", "3e-4")
    loaded = load_config(typed(old, new))["training_config"]
    assert loaded == MEANING
    assert [type(value) for value in loaded.values()] == [type(value) for value in MEANING.values()]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size", "batchsize", "unknown key 'training_config.batchsize'; did you mean 'batch_size'"),
        ("batch_size", "Batch_Size", "did you mean 'batch_size'"),
        ("training_config", "trainig_config", "did you mean 'training_config'"),
        ("10", "ten", "training_config.batch_size must be a whole number of 1 or more, not 'ten'"),
        *(("10", each, "batch_size must be a whole number") for each in ("2.5", "0", "yes", "[1]", "1:30")),
        ("5000", "5,000", "max_steps must be a whole number"),
        *(("0.0003", each, "optimizer.lr must be a number") for each in ("0,0003", ".nan", "-1")),
        ("true", "maybe", "must be true or false"),
        ("char", "word", "must be one of char, bpe"),
        ("max_steps", "batch_size", "line 3 is not valid YAML: batch_size is given twice"),
        ("  max_steps", "\tmax_steps", "line 3 is not valid YAML"),
        ("lr: ", "lr:", "optimizer must be a section"),
        ("10", "!!python/name:os.getcwd", "not valid YAML"),
        (CLEAN, "", "is not a config"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(typed, old, new, message):
    with pytest.raises(ValueError, match=f"my config.yaml.*{message}"):
        read_config(typed(old, new), print)


def test_a_scripts_own_keys_are_kept(typed):
    assert load_config(typed("  max_steps", "  rollouts: 2e3\n  max_steps"))["training_config"]["rollouts"] == 2000


def test_a_scripts_key_may_extend_a_known_one_but_not_replace_it(typed):
    assert (
        load_config(typed("  max_steps", "  eval_batch_size: 3\n  max_steps"))["training_config"]["eval_batch_size"]
        == 3
    )
    with pytest.warns(UserWarning, match="did you mean 'batch_size'"):
        load_config(typed("batch_size", "eval_batch_size"))


def test_a_registered_optimizer_has_its_own_options(typed):
    path = typed("    lr", "    type: AdEMAMix\n    beta3: 0.9999\n    lr")
    assert load_config(path)["training_config"]["optimizer"] == {"type": "AdEMAMix", "beta3": 0.9999, "lr": 3e-4}
    with pytest.warns(UserWarning, match=r"unknown key .*beta3"):
        load_config(typed("    lr", "    beta3: 0.9999\n    lr"))


def test_a_config_made_in_python_may_hold_tuples_paths_and_numpy_numbers():
    training = TrainingConfig({"training_config": {"batch_size": np.int64(3), "checkpoint_dir": Path("Runs")}})
    assert (training.batch_size, training.checkpoint_dir) == (3, "Runs")
    assert DeviceConfig({"device_config": {"mesh_shape": (1, 2)}}).mesh_shape == [1, 2]


def test_the_defaults_are_tt_trains():
    training, devices, sizes = TrainingConfig({}), DeviceConfig({}), TransformerConfig({})
    assert (training.seed, training.batch_size, training.validation_batch_size, training.steps) == (42, 64, 32, 1000)
    assert (training.epochs, training.eval_every, training.save_every, training.use_bpe) == (1, 200, 0, True)
    assert (training.lr, training.beta1, training.beta2, training.eps) == (3e-4, 0.9, 0.999, 1e-8)
    assert (devices.mesh_shape, devices.total_devices(), devices.enable_ddp) == ([1, 1], 1, False)
    assert (sizes.model_type, sizes.vocab_size, sizes.max_sequence_length, sizes.num_groups) == ("gpt2", 96, 128, 3)
    assert config.MultiHostConfig({}).socket_type == "mpi"
    assert config.SchedulerConfig({"scheduler_config": {"max_lr": 2}}).max_lr == 2


def test_a_path_serves_as_well_as_a_dict_and_the_model_file_is_followed(typed, tmp_path):
    path = typed("  max_steps", "  model_config: sizes.yaml\n  max_steps")
    (tmp_path / "sizes.yaml").write_text(
        "transformer_config: {max_sequence_length: 7}\ndevice_config: {mesh_shape: [2, 4]}"
    )
    assert TrainingConfig(path).steps == config.get_training_config(path.name, tmp_path).steps == 5000
    assert TransformerConfig(load_config(path)).max_sequence_length == TrainingConfig(path).seq_len == 7
    assert config.get_model_config("sizes.yaml", tmp_path).max_sequence_length == 7
    assert config.get_device_config("sizes.yaml", tmp_path).total_devices() == 8


def test_deep_update_merges_sections():
    assert config.yaml_deep_update({"a": {"b": 1, "c": 2}}, {"a": {"b": 3}, "d": 4}) == {"a": {"b": 3, "c": 2}, "d": 4}


def test_a_bare_name_is_found_here_and_then_in_its_folder_of_tt_train(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    stages = (
        "multihost_config: {socket_type: MPI, pipeline_parallel_config: {num_blocks: 3, blocks_per_rank: {'0': 3}}}"
    )
    for folder, text in ("training_configs", CLEAN), ("multihost_configs", stages):
        (tmp_path / "tt-train/configs" / folder).mkdir(parents=True)
        (tmp_path / "tt-train/configs" / folder / "a.yaml").write_text(text)
    hosts = config.get_multihost_config("a.yaml")
    assert (hosts.socket_type, hosts.pipeline_parallel_config.blocks_per_rank) == ("mpi", {0: 3})
    assert config.get_training_config("a.yaml").batch_size == 10
    assert config.get_device_config("a.yaml").fsdp_replicate_params == []
    Path("a.yaml").write_text("training_config: {batch_size: 3}")
    assert config.get_training_config("a.yaml", tmp_path / "tt-train/configs/training_configs").batch_size == 3


def test_rope_scaling_is_in_flat_attributes_and_reaches_the_model():
    rope = {"scaling_factor": 32.0, "original_context_length": 64}
    sizes = {"model_type": "llama", "num_blocks": 1, "embedding_dim": 32, "num_heads": 2, "num_groups": 1}
    factory = TransformerModelFactory({"transformer_config": sizes | {"rope_scaling": rope}})
    read = factory.transformer_config
    assert (read.rope, read.scaling_factor, read.low_freq_factor) == (rope, 32, None)
    assert factory.create_model().config.rope_scaling == LlamaRopeScalingConfig(32, 4, 1, 64)
    assert TransformerConfig({}).rope is None


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("training_config", "max_steps", 0),
        ("training_config", "scheduler_type", "OneCycle"),
        ("training_config", "tokenizer_type", "words"),
        ("transformer_config", "vocab_size", 0),
    ],
)
def test_a_script_may_give_its_own_meaning_to_what_a_run_refuses(tmp_path, section, key, value):
    (path := tmp_path / "a.yaml").write_text(f"{section}: {{{key}: {value}}}")
    assert load_config(path) == {section: {key: value}}
    with pytest.raises(ValueError, match=f"{key} must be"):
        read_config(path, on_unknown=print)


def test_experts_have_no_axis_unless_one_is_given():
    assert (DeviceConfig({}).moe_axis, DeviceConfig({"device_config": {"moe_axis": 0}}).moe_axis) == (-1, 0)
