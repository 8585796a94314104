"""tt-train's YAML configs. Each class takes the whole config, or its path, and reads its own section."""

import functools
import math
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from ttml.common.config_schema import Config, OnUnknown, checked, read_config

ROOT_VARIABLE = "TT_METAL_RUNTIME_ROOT"
SHIPPED = Path(__file__).parents[1] / "configs"

FLAT_OPTIMIZER_KEYS = {
    "learning_rate": "lr",
    "eps": "epsilon",
    **{name: name for name in ("beta1", "beta2", "weight_decay", "momentum")},
    "use_kahan_summation": "kahan_summation",
}
FLAT_OPTIMIZER_TYPES = {"use_no_op": "NoOp", "use_moreh_adamw": "MorehAdamW", "use_kahan_summation": "AdamWComposite"}

ConfigOrPath = Config | str | Path
Fields = TypeVar("Fields")


def get_tt_metal_runtime_root() -> str:
    """The folder that holds `tt-train/`: `TT_METAL_RUNTIME_ROOT`, or else the current one."""
    return os.environ.get(ROOT_VARIABLE) or os.getcwd()


def expand_path(path: str | Path) -> Path:
    expanded = os.path.expandvars(path)
    if unset := re.search(r"\$\{(\w+)\}", expanded):
        raise ValueError(f"{path} uses the environment variable {unset[1]}, which is not set")
    return Path(expanded).expanduser()


def find_file(path: str | Path, folders: Iterable[Path]) -> Path:
    """`path` in the first of `folders` that has it."""
    candidates = list(dict.fromkeys((folder / expand_path(path)).absolute() for folder in folders))
    found = next((candidate for candidate in candidates if candidate.exists()), None)
    if found is None:
        raise FileNotFoundError(f"there is no {' or '.join(map(str, candidates))}")
    return found


def config_folders() -> list[Path]:
    tt_train = Path(get_tt_metal_runtime_root()) / "tt-train"
    return [tt_train / "configs", Path(), tt_train, SHIPPED]


def load_config(path: str | Path, configs_root: str | Path | None = None) -> Config:
    """Read and check a YAML file. A relative path starts at `configs_root`, or else at one of `config_folders()`."""
    found = find_file(path, config_folders() if configs_root is None else [expand_path(configs_root)])
    config = read_config(found)
    training = config.get("training_config", {})
    if "model_config" in training and (found.parent / training["model_config"]).is_file():
        training["model_config"] = str(found.parent / training["model_config"])
    return config


def whole_config(config: ConfigOrPath) -> Config:
    return checked(config, "the config") if isinstance(config, dict) else load_config(config)


def with_model_file(config: Config, on_unknown: OnUnknown | None = None, near: Iterable[Path] = ()) -> Config:
    """`config` with the file that `model_config` names merged in. The config's own keys win."""
    training = dict(config.get("training_config", {}))
    if not (name := training.pop("model_config", None)):
        return config
    model = read_config(find_file(name, [*near, *config_folders()]), on_unknown)
    return yaml_deep_update(model, {**config, "training_config": training})


def yaml_deep_update(original: Config, updates: Config) -> Config:
    """Merge `updates` into `original`, section by section, and return it."""
    for key, value in updates.items():
        if isinstance(value, dict):
            value = yaml_deep_update(original[key] if isinstance(original.get(key), dict) else {}, value)
        original[key] = value
    return original


def optimizer_block(training: Config) -> Config:
    """The `optimizer:` block of a `training_config`, over whatever the older flat keys beside it say."""
    block = {new: training[old] for old, new in FLAT_OPTIMIZER_KEYS.items() if old in training}
    if kinds := [kind for key, kind in FLAT_OPTIMIZER_TYPES.items() if training.get(key)]:
        block["type"] = kinds[0]
    return {**block, **training.get("optimizer", {})}


def from_section(kind: type[Fields], section: Config) -> Fields:
    """The dataclass `kind`, made from those keys of `section` that are its fields."""
    return kind(**{key: value for key, value in section.items() if key in vars(kind)["__dataclass_fields__"]})


class TrainingConfig:
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        self._config = whole_config(yaml_config)
        section = self._config.get("training_config", {})
        get, optimizer = section.get, optimizer_block(section)
        self.seed: int = get("seed", 42)
        self.batch_size: int = get("batch_size", 64)
        self.validation_batch_size: int = get("validation_batch_size", max(self.batch_size // 2, 1))
        self.steps: int = get("max_steps", 1000)
        self.epochs: int = get("num_epochs", 1)
        self.eval_every: int = get("eval_every", 200)
        self.save_every: int = get("model_save_interval", 500)
        self.gradient_accumulation_steps: int = get("gradient_accumulation_steps", 1)
        self.model_config: str | None = get("model_config")
        self.use_bpe: bool = get("tokenizer_type", "bpe") == "bpe"
        self.checkpoint_dir: str = get("checkpoint_dir", "checkpoints")
        self.lr: float = optimizer.get("lr", 3e-4)
        self.beta1: float = optimizer.get("beta1", 0.9)
        self.beta2: float = optimizer.get("beta2", 0.999)
        self.eps: float = optimizer.get("epsilon", 1e-8)
        self.weight_decay: float = optimizer.get("weight_decay", 0.01)

    @functools.cached_property
    def seq_len(self) -> int:
        """The model's context, unless a script sets its own."""
        return TransformerConfig(self._config).max_sequence_length


class DeviceConfig:
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        get = whole_config(yaml_config).get("device_config", {}).get
        self.mesh_shape: list[int] = get("mesh_shape", [1, 1])
        self.device_ids: list[int] | None = get("device_ids")
        self.enable_ddp: bool = get("enable_ddp", False)
        self.enable_tp: bool = get("enable_tp", False)
        self.enable_fsdp: bool = get("enable_fsdp", False)

    def total_devices(self) -> int:
        return math.prod(self.mesh_shape)


class TransformerConfig:
    """Reads `transformer_config`, from the config itself or from the file that its `model_config` names."""

    def __init__(self, yaml_config: ConfigOrPath) -> None:
        get = with_model_file(whole_config(yaml_config)).get("transformer_config", {}).get
        self.model_type: str = get("model_type", "gpt2").strip().lower()
        self.runner_type: str = get("runner_type", "default")
        self.num_heads: int = get("num_heads", 6)
        self.embedding_dim: int = get("embedding_dim", 384)
        self.dropout_prob: float = get("dropout_prob", 0.2)
        self.num_blocks: int = get("num_blocks", 6)
        self.vocab_size: int = get("vocab_size", 96)
        self.max_sequence_length: int = get("max_sequence_length", 128)
        self.weight_tying: str | None = get("weight_tying")
        self.num_groups: int = get("num_groups", 3)
        self.intermediate_dim: int | None = get("intermediate_dim")
        self.theta: float | None = get("theta")
        self.rope_scaling: dict[str, Any] | None = get("rope_scaling")
        self.positional_embedding_type: str = get("positional_embedding_type", "trainable")
        self.experimental: dict[str, Any] = get("experimental", {})
        self.bias: bool = get("bias", True)


@dataclass
class SpeedrunSchedulerConfig:
    max_lr: float = 1e-3
    min_lr: float = 0.0
    warmup_steps: int = 100
    hold_steps: int = 0
    total_steps: int = 1000
    beta1_start: float = 0.85
    beta1_end: float = 0.95
    beta1_warmup_steps: int = 0


class SchedulerConfig(SpeedrunSchedulerConfig):
    """Reads `scheduler_config`. The schedule lasts `training_config.max_steps` unless it has `total_steps`."""

    def __init__(self, yaml_config: ConfigOrPath) -> None:
        config = whole_config(yaml_config)
        section = {"total_steps": TrainingConfig(config).steps, **config.get("scheduler_config", {})}
        super().__init__(**asdict(from_section(SpeedrunSchedulerConfig, section)))


class MultiHostConfig:
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        get = whole_config(yaml_config).get("multihost_config", {}).get
        self.enabled: bool = get("enabled", False)
        self.num_workers: int = get("num_workers", 1)
        self.socket_type: str = get("socket_type", "mpi")
        self.pipeline_parallel_config: Any = get("pipeline_parallel_config")


def get_training_config(path: str | Path, configs_root: str | Path | None = None) -> TrainingConfig:
    return TrainingConfig(load_config(path, configs_root))


def get_model_config(path: str | Path, configs_root: str | Path | None = None) -> TransformerConfig:
    return TransformerConfig(load_config(path, configs_root))


def get_device_config(path: str | Path, configs_root: str | Path | None = None) -> DeviceConfig:
    return DeviceConfig(load_config(path, configs_root))
