"""A run's whole config: its file, its model file and its overrides, over the defaults."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ttml.common import config as files
from ttml.common.config_schema import Config, all_keys, checked, nearest, paths_of, read_config, section
from ttml.datasets.text import TEXT_SUFFIXES
from ttml.models import MODEL_TYPES
from ttml.models.yaml_sizes import keys_of

SCHEDULE_KEYS = ("warmup_steps", "warmup_ratio", "min_lr_ratio", "lr_schedule_steps")


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(files.SHIPPED.glob("*.yaml"))}


def default_config(from_model: object) -> str:
    return "finetune" if from_model else "gpt-small"


def resolve(config: files.ConfigOrPath | None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`config` is a dict, a file or a shipped config's name. An override of None removes its key.

    An override's key is dotted, and may leave out its sections: `lr` means `training_config.optimizer.lr`.
    """
    changes = {_full_key(key): value for key, value in (overrides or {}).items()}
    if config is None:
        config = default_config(changes.get("training_config.from_model"))
    if isinstance(config, dict):
        given, near = checked(config, "the config", _warn), []
    else:
        path = _config_file(config)
        given, near = _read(path), list(path.parents[:3])  # tt-train's files name paths from any of these

    changed: Config = {}
    for key in (key for key, value in changes.items() if value is not None):
        _parent(changed, key)[key.rpartition(".")[2]] = changes[key]
    changed = _normalised(checked(changed, "--set", _warn), [Path()])
    if "training_config.model_config" in changes:
        given.get("training_config", {}).pop("model_config", None)
        given.pop("transformer_config", None)
    merged = files.yaml_deep_update(_normalised(given, near), changed)
    for key in (key for key, value in changes.items() if value is None):
        _parent(merged, key).pop(key.rpartition(".")[2], None)
    resolved = merged | {name: section(merged, name) for name in ("training_config", "eval_config")}
    _check_supported(resolved, config)
    if any(resolved.get(name, {}).get("model_path") for name in ("training_config", "transformer_config")):
        _warn("model_path; start from a model with --from, and choose where to save with --out")
    for key, value in changes.items():
        if value is not None and (reason := _why_unused(key, resolved)):
            _warn(f"--set {key}, because {reason}")
    return resolved


def differences(before: Config, after: Config) -> list[str]:
    """The changes that would make a resumed run a different run."""
    defaults = {path: key.default for path, key in all_keys() if not isinstance(key.rule, dict)}
    defaults["training_config.batching"] = "windows"
    old, new = defaults | dict(_leaves(before)), defaults | dict(_leaves(after))
    free = tuple(f"{path}." for path, key in all_keys() if key.free)
    changed = (key for key in old | new if old.get(key) != new.get(key) and not f"{key}.".startswith(free))
    return [f"{key} was {old.get(key)} and is now {new.get(key)}" for key in changed]


def _warn(message: str) -> None:
    print(f"ignored: {message}", file=sys.stderr)


def _why_unused(key: str, config: Config) -> str | None:
    training, name = config["training_config"], key.rpartition(".")[2]
    is_size = key.startswith(("transformer_config.", "mlp_config.")) and name not in (
        "max_sequence_length",
        "runner_type",
    )
    if training.get("from_model") and (is_size or name.startswith("tokenizer_")):
        return "a model given with --from keeps its own sizes, dropout and tokenizer"
    kind = files.TransformerConfig(config).model_type if key.startswith("transformer_config.") else None
    if kind in MODEL_TYPES and key.split(".")[1] not in ("model_type", *keys_of(MODEL_TYPES[kind][1])):
        return f"a {kind} model has no such size"
    if kind == "qwen3" and name == "dropout_prob":
        return "a qwen3 model drops only attention weights, at attention_weight_dropout"
    if name == "revision" and not training.get("from_model"):
        return "it is that of the model given with --from"
    if name == "clip_grad_norm_max_norm" and not training["use_clip_grad_norm"]:
        return "use_clip_grad_norm is false"
    if name == "tokenizer_path" and training["tokenizer_type"] != "bpe":
        return "tokenizer_type is not bpe"
    if key.startswith("training_config.") and name in (*SCHEDULE_KEYS, "scheduler_type", "lr", "learning_rate"):
        if "scheduler_config" in config:
            return "scheduler_config sets the rate"
        if name in SCHEDULE_KEYS and training["scheduler_type"] == "identity":
            return "scheduler_type is identity; warmup_linear and warmup_cosine use it"
        if name == "warmup_ratio" and "warmup_steps" in training:
            return "warmup_steps is set"
    return None


def _read(path: Path) -> Config:
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not a config: data goes after --data, and a run's folder after --out")
    try:
        return read_config(path, _warn)
    except ValueError as error:
        if path.suffix.lower() in (*TEXT_SUFFIXES, ".bin"):
            raise ValueError(f"{error}. If it is the data, put --data before it") from None
        raise


def _config_file(name: str | Path) -> Path:
    shipped = shipped_configs()
    if not Path(name).is_file() and str(name) in shipped:
        return shipped[str(name)]
    try:
        return files.find_file(name, [Path(), *files.config_folders()])
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no config {name}: give a YAML file or one of {', '.join(shipped)}") from None


def _normalised(layer: Config, near: list[Path]) -> Config:
    """With the model file merged in, the newer spelling of each key, and paths that hold from any folder."""
    layer = files.yaml_deep_update({"training_config": {}}, files.with_model_file(layer, _warn, near))
    training = layer["training_config"]
    training["optimizer"] = files.optimizer_block(training)
    for key in (*files.FLAT_OPTIMIZER_KEYS, *files.FLAT_OPTIMIZER_TYPES):
        training.pop(key, None)
    if "mlp_config" in training:
        layer["mlp_config"] = training.pop("mlp_config")
        if "momentum" in training["optimizer"]:  # tt-train's MNIST file names no optimizer, and means SGD
            training["optimizer"].setdefault("type", "SGD")
    for key in ("data_path", "tokenizer_path", "from_model"):
        if training.get(key):
            try:
                training[key] = str(files.find_file(training[key], [*near[:1], Path(), *near, *files.config_folders()]))
            except FileNotFoundError:
                continue  # a Hugging Face name, or a mistake that reading it will report
    return layer


def _check_supported(config: Config, source: object) -> None:
    if "lora_config" in config and not config["training_config"].get("from_model"):
        raise ValueError(f"{source} has a lora_config, which adapts a trained model: name one with --from")
    if not ({"transformer_config", "mlp_config"} & config.keys() or config["training_config"].get("from_model")):
        raise ValueError(f"{source} names no model: add transformer_config, model_config or mlp_config, or use --from")
    if {"transformer_config", "mlp_config"} <= config.keys():
        raise ValueError(f"{source} and --set give keys of both transformer_config and mlp_config: keep to one model")
    groups = config["training_config"]["optimizer"].get("param_groups", [])
    if not (isinstance(groups, list) and all(isinstance(group, dict) for group in groups)):
        raise ValueError(f"param_groups is {groups!r}: give a list such as [{{params: [NAME], lr: 1e-4}}]")
    if "lora_config" in config and not config["lora_config"].get("target_modules"):
        raise ValueError(f"{source} has a lora_config with no target_modules: name the layers to adapt")
    if config.get("device_config", {}).get("enable_sp"):
        raise ValueError(f"{source}: sequence parallelism is not supported; remove enable_sp")
    if config.get("multihost_config", {}).get("pipeline_parallel_config"):
        raise ValueError(f"{source}: pipeline parallelism is not supported; remove pipeline_parallel_config")


def _full_key(key: str) -> str:
    name = key.rpartition(".")[2]
    matches = [path for path in paths_of(name) if f".{path}".endswith(f".{key}")]
    if not matches:
        names = dict.fromkeys(path.rpartition(".")[2] for path, key in all_keys() if not isinstance(key.rule, dict))
        meant = [each for each in names if f"_{name}_" in f"_{each}_"] or [str(nearest(name, names, 0))]
        raise ValueError(f"--set: unknown key {key!r}; did you mean {' or '.join(map(_full_key, meant))}?")
    preferred = (path for path in matches if path.startswith(("training_config.optimizer.", "transformer_config.")))
    return next(preferred, matches[0])


def _parent(config: Config, key: str) -> Config:
    for name in key.split(".")[:-1]:
        config = config.setdefault(name, {})
    return config


def _leaves(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
