"""tt-train's YAML configs. Each class takes the whole config, or its path, and reads its own section."""

import functools
import math
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ttml.common.config_schema import SECTIONS, TRANSFORMER, Config, OnUnknown, checked, read_config, section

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
    """Read and check a YAML file. A relative path starts here, or else at `configs_root` or in `config_folders()`."""
    found = find_file(path, [Path(), *(config_folders() if configs_root is None else [expand_path(configs_root)])])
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


def from_section(kind: type[Fields], values: Config) -> Fields:
    """The dataclass `kind`, made from those keys of `values` that are its fields."""
    return kind(**{key: value for key, value in values.items() if key in vars(kind)["__dataclass_fields__"]})


class _Section:
    """An attribute for each key of one section that is given or has a default."""

    def __init__(self, config: Config, name: str, unset: Iterable[str] = ()) -> None:
        known = SECTIONS[name].rule
        vars(self).update(dict.fromkeys(unset))
        vars(self).update({key: value for key, value in section(config, name, True).items() if key in known})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...


class TrainingConfig:
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        self._config = whole_config(yaml_config)
        given = section(self._config, "training_config", in_scripts=True)
        self.seed: int = given["seed"]
        self.batch_size: int = given["batch_size"]
        self.validation_batch_size: int = given.get("validation_batch_size", max(self.batch_size // 2, 1))
        self.steps: int = given["max_steps"]
        self.epochs: int = given["num_epochs"]
        self.eval_every: int = given["eval_every"]
        self.save_every: int = given["model_save_interval"]
        self.gradient_accumulation_steps: int = given["gradient_accumulation_steps"]
        self.model_config: str | None = given.get("model_config")
        self.use_bpe: bool = given["tokenizer_type"] == "bpe"
        self.checkpoint_dir: str = given["checkpoint_dir"]
        optimizer = optimizer_block(given)
        self.lr: float = optimizer.get("lr", 3e-4)
        self.beta1: float = optimizer.get("beta1", 0.9)
        self.beta2: float = optimizer.get("beta2", 0.999)
        self.eps: float = optimizer.get("epsilon", 1e-8)
        self.weight_decay: float = optimizer.get("weight_decay", 0.01)

    @functools.cached_property
    def seq_len(self) -> int:
        """The model's context, unless a script sets its own."""
        return int(TransformerConfig(self._config).max_sequence_length)


class DeviceConfig(_Section):
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        super().__init__(whole_config(yaml_config), "device_config", unset=["device_ids"])

    def total_devices(self) -> int:
        return int(math.prod(self.mesh_shape))


class TransformerConfig(_Section):
    """Reads `transformer_config`, from the config itself or from the file that its `model_config` names."""

    def __init__(self, yaml_config: ConfigOrPath) -> None:
        config = with_model_file(whole_config(yaml_config))
        super().__init__(config, "transformer_config", unset=["weight_tying", "intermediate_dim", "theta"])
        self.model_type: str = self.model_type.strip().lower()
        self.rope = vars(self).pop("rope_scaling", None)
        if self.rope:
            vars(self).update({key: self.rope.get(key) for key in TRANSFORMER["rope_scaling"].rule})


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
        given = {"total_steps": TrainingConfig(config).steps, **config.get("scheduler_config", {})}
        super().__init__(**asdict(from_section(SpeedrunSchedulerConfig, given)))


class PipelineParallelHostConfig:
    def __init__(self, cfg: Config) -> None:
        self.num_blocks = int(cfg.get("num_blocks", 0))
        self.blocks_per_rank = {int(rank): int(blocks) for rank, blocks in cfg.get("blocks_per_rank", {}).items()}


class MultiHostConfig(_Section):
    def __init__(self, yaml_config: ConfigOrPath) -> None:
        super().__init__(whole_config(yaml_config), "multihost_config")
        self.socket_type: str = self.socket_type.strip().lower()
        stages = vars(self).get("pipeline_parallel_config")
        self.pipeline_parallel_config = PipelineParallelHostConfig(stages) if isinstance(stages, dict) else None


def _load_from(folder: str, path: str | Path, configs_root: str | Path | None) -> Config:
    """Without a `configs_root`, a bare name may also be in this folder of tt-train's configs."""
    if configs_root is None:
        path = find_file(path, [Path(), config_folders()[0] / folder, *config_folders()])
    return load_config(path, configs_root)


def get_training_config(training_config_src: str | Path, configs_root: str | Path | None = None) -> TrainingConfig:
    return TrainingConfig(_load_from("training_configs", training_config_src, configs_root))


def get_device_config(device_config_src: str | Path, configs_root: str | Path | None = None) -> DeviceConfig:
    return DeviceConfig(_load_from("training_configs", device_config_src, configs_root))


def get_model_config(model_config_src: str | Path, configs_root: str | Path | None = None) -> TransformerConfig:
    return TransformerConfig(load_config(model_config_src, configs_root))


def get_multihost_config(multihost_config_src: str | Path, configs_root: str | Path | None = None) -> MultiHostConfig:
    return MultiHostConfig(_load_from("multihost_configs", multihost_config_src, configs_root))
