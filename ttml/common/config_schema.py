"""Every key that a config may have, and reading YAML against them as people type it."""

import contextlib
import copy
import difflib
import math
import numbers
import os
import re
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ttml.datasets.text import read_lines
from ttml.models import MODEL_TYPES
from ttml.models.yaml_sizes import keys_of
from ttml.optimizers.registry import BUILT_IN_TYPES

LIKELY_MISSPELLING = 0.8  # difflib's ratio
SWITCHES = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(["false", "no", "off", "0"], False)
Config = dict[str, Any]
OnUnknown = Callable[[str], None]


@dataclass(frozen=True)
class Number:
    kind: type[int] | type[float]
    least: float = 0
    most: float = math.inf

    def __str__(self) -> str:
        limits = f"of {self.least} or more" if self.most == math.inf else f"from {self.least} to {self.most}"
        return f"{'a whole number' if self.kind is int else 'a number'} {limits}"


@dataclass(frozen=True)
class Key:
    """`rule` is a `Number`, `bool`, `str`, a tuple of choices, a list of one rule, more `Keys`, or `object`."""

    rule: Any
    default: Any = None
    in_scripts: Any = None  # the default of tt-train's Python classes, where it is not that of `ttml train`
    free: bool = False  # whether it may change when a run is resumed
    also_in_scripts: Any = None  # a rule for the values that only a script can give a meaning to


Keys = dict[str, Key]

COUNT, POSITIVE, REAL, FRACTION = Number(int), Number(int, 1), Number(float), Number(float, 0, 1)
DTYPES = ("bfloat16", "float32")
UNUSED = Key(object, free=True)  # tt-train reads it, and it changes nothing here


def _each(names: str, key: Key) -> Keys:
    return dict.fromkeys(names.split(), key)


def _model_keys() -> Keys:
    """Every number and switch of every architecture's config."""
    rules = {int: COUNT, int | None: POSITIVE, float: REAL, bool: bool, str: str}
    types = {name: kind for _, config in MODEL_TYPES.values() for name, kind in keys_of(config).items()}
    return {name: Key(rules[kind]) for name, kind in types.items() if kind in rules and name != "use_tp"}


OPTIMIZER: Keys = {
    "type": Key(str),
    **_each("lr epsilon weight_decay momentum dampening", Key(REAL)),
    **_each("beta1 beta2", Key(FRACTION)),
    **_each("amsgrad stochastic_rounding kahan_summation nesterov", Key(bool)),
    "ns_steps": Key(POSITIVE),
    "param_groups": Key(object),
}
MLP: Keys = {
    "input_features": Key(POSITIVE, 784),
    "hidden_features": Key([POSITIVE], [128, 128]),
    "output_features": Key(POSITIVE, 10),
}
TRAINING: Keys = {
    "seed": Key(Number(int, 0, 2**32 - 1), 5489, in_scripts=42),
    "batch_size": Key(POSITIVE, 64),
    "gradient_accumulation_steps": Key(POSITIVE, 1),
    "max_steps": Key(POSITIVE, 5000, in_scripts=1000, free=True, also_in_scripts=COUNT),
    "num_epochs": Key(COUNT, 0, in_scripts=1, free=True),
    "eval_every": Key(COUNT, 200, free=True),
    "model_save_interval": Key(COUNT, 500, in_scripts=0, free=True),
    "logging_interval": Key(POSITIVE, 50, free=True),
    "validation_batch_size": Key(POSITIVE, free=True),
    "data_path": Key(str, "", free=True),
    "tokenizer_type": Key(("char", "bpe"), "char", in_scripts="bpe", also_in_scripts=str),
    **_each("tokenizer_path model_config", Key(str)),
    "checkpoint_dir": Key(str, in_scripts="checkpoints", free=True),
    "scheduler_type": Key(("identity", "warmup_linear", "warmup_cosine"), "identity", also_in_scripts=str),
    "warmup_steps": Key(COUNT),
    "warmup_ratio": Key(FRACTION, 0.1),
    "min_lr_ratio": Key(FRACTION, 0.01),
    "lr_schedule_steps": Key(COUNT, 0),
    "use_clip_grad_norm": Key(bool, False),
    "clip_grad_norm_max_norm": Key(REAL, 1.0),
    "optimizer": Key(OPTIMIZER, {}),
    "precision": Key(_each("master_dtype reduce_dtype", Key((*DTYPES, "bf16", "fp32")))),
    "mlp_config": Key(MLP),
    **_each("project_name model_type model_path is_eval multihost_config", UNUSED),
    # the optimizer, as older files give it
    **_each("learning_rate eps weight_decay momentum", Key(REAL)),
    **_each("beta1 beta2", Key(FRACTION)),
    **_each("use_moreh_adamw use_kahan_summation use_no_op", Key(bool)),
    # ttml's own
    "dtype": Key(DTYPES),  # by default that of the model which the run starts from, or bfloat16
    "encoding": Key(str, "utf-8", free=True),
    **_each("from_model revision", Key(str)),
    "batching": Key(("packed", "padded", "windows")),  # by default packed for records, and otherwise windows
    "no_weight_decay": Key([str], []),
    "save_seconds": Key(REAL, 60.0, free=True),
    "validation_fraction": Key(Number(float, 0, 0.9), 0.1),
    "validation_tokens": Key(POSITIVE, 8192, free=True),
    "final_validation_tokens": Key(POSITIVE, free=True),
}
TRANSFORMER: Keys = _model_keys() | {
    "model_type": Key(str, "gpt2"),
    "runner_type": Key(("default", "memory_efficient"), "default", free=True),
    "num_blocks": Key(POSITIVE, 6),
    "num_heads": Key(POSITIVE, 6),
    "num_groups": Key(POSITIVE, 3),
    "embedding_dim": Key(POSITIVE, 384),
    "intermediate_dim": Key(POSITIVE),
    "vocab_size": Key(POSITIVE, 96, also_in_scripts=COUNT),
    "max_sequence_length": Key(POSITIVE, 128),
    "dropout_prob": Key(FRACTION, 0.2),
    "weight_tying": Key(("enabled", "disabled")),
    "theta": Key(Number(float, 1)),
    "rope_scaling": Key(
        _each("scaling_factor high_freq_factor low_freq_factor", Key(REAL)) | {"original_context_length": Key(COUNT)}
    ),
    "embedding_placement": Key(str),
    "positional_embedding_type": Key(("trainable", "fixed")),
    "experimental": Key({"use_composite_layernorm": Key(bool)}),
    "model_path": UNUSED,
}
DEVICE: Keys = {
    "mesh_shape": Key([POSITIVE], [1, 1]),
    "device_ids": Key([COUNT]),
    **_each("enable_ddp enable_tp enable_fsdp enable_sp", Key(bool, False)),
    "fsdp_replicate_params": Key([str], []),
    "moe_axis": Key(Number(int, -1), in_scripts=-1),  # for scripts: `ttml train` keeps every expert on each chip
}
SCHEDULER: Keys = {
    **_each("max_lr min_lr", Key(REAL)),
    **_each("beta1_start beta1_end", Key(FRACTION)),
    **_each("warmup_steps hold_steps total_steps beta1_warmup_steps", Key(COUNT)),
}
MULTIHOST: Keys = {
    "enabled": Key(bool, False),
    "num_workers": Key(POSITIVE, 1),
    "socket_type": Key(str, "mpi"),
    "pipeline_parallel_config": Key(object),
}
EVAL: Keys = {
    "temperature": Key(REAL, 0.8),
    "top_k": Key(COUNT),
    "top_p": Key(FRACTION),
    "repetition_penalty": UNUSED,
    # ttml's own
    "prompt": Key(str),
    "sample_tokens": Key(COUNT, 300),
}
LORA: Keys = {
    "rank": Key(POSITIVE),
    "alpha": Key(REAL),
    "lora_dropout": Key(FRACTION),
    "target_modules": Key([str], free=True),  # other patterns may pick the same layers, which loading checks
    "trainable_modules": Key([str]),
    **_each("use_rslora is_bias_trainable", Key(bool)),
}
SECTIONS: Keys = {
    "training_config": Key(TRAINING),
    "transformer_config": Key(TRANSFORMER),
    "mlp_config": Key(MLP),
    "device_config": Key(DEVICE, free=True),
    "scheduler_config": Key(SCHEDULER),
    "multihost_config": Key(MULTIHOST, free=True),
    "eval_config": Key(EVAL, free=True),
    "lora_config": Key(LORA),
}


def section(config: Config, name: str, in_scripts: bool = False) -> Config:
    """A section of `config`, over its defaults: those of `ttml train`, or with `in_scripts` those of tt-train."""
    defaults = {
        key_name: key.in_scripts if in_scripts and key.in_scripts is not None else key.default
        for key_name, key in SECTIONS[name].rule.items()
    }
    return {
        **copy.deepcopy({key: value for key, value in defaults.items() if value is not None}),
        **config.get(name, {}),
    }


def all_keys(keys: Keys = SECTIONS, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Every key and section, by its dotted path."""
    for name, key in keys.items():
        yield prefix + name, key
        if isinstance(key.rule, dict):
            yield from all_keys(key.rule, f"{prefix}{name}.")


def paths_of(name: str) -> list[str]:
    return [path for path, _ in all_keys() if path.rpartition(".")[2] == name]


class _Loader(yaml.SafeLoader):
    """Safe YAML, in which `3e-4` is a number, `010` is ten, `${VAR}` is expanded and a repeated key is an error."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_expanded(self, node: Any) -> str:
        return os.path.expandvars(self.construct_scalar(node))

    def construct_decimal(self, node: Any) -> Any:
        if ":" in node.value:  # YAML 1.1 would read it in base 60
            return node.value
        return int(node.value) if node.value.isdecimal() else self.construct_yaml_int(node)


class _Dumper(yaml.SafeDumper):
    """Quotes text that `_Loader` would take for a number, such as the commit `12e4567`."""


for _kind in _Loader, _Dumper:
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_expanded)


def to_yaml(config: Config) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise ValueError(f"{source}{line} is not valid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"{source} is not valid YAML: {error}") from None


def read_config(path: Path, on_unknown: OnUnknown | None = None) -> Config:
    """The file's checked contents. See `checked` for `on_unknown`."""
    text = "".join(read_lines(path, advice="save it as UTF-8"))
    text = text.replace("\xa0", " ")  # web pages indent with no-break spaces
    contents = parse_yaml(text, path)
    if not isinstance(contents, dict):
        raise ValueError(f"{path} is not a config: it should have sections such as `training_config:`")
    return checked(contents, path, on_unknown)


def checked(config: Config, source: object, on_unknown: OnUnknown | None = None) -> Config:
    """`config` with each known key's value in its proper type. A known key left empty is left out.

    An unknown key is kept. With `on_unknown` it is reported there, or refused if it is likely a misspelling.
    """

    def check(value: Any, rule: Any, name: str) -> Any:
        if isinstance(rule, dict) and isinstance(value, dict):
            if rule is OPTIMIZER and str(value.get("type") or "AdamW").lower() not in BUILT_IN_TYPES:
                return dict(value)  # a registered optimizer's options are its own to check
            return dict(check_section(value, rule, f"{name}."))
        if isinstance(rule, list) and isinstance(value, list | tuple):
            return [check(each, rule[0], f"each of {name}") for each in value]
        converted = _converted(value, rule)
        if converted is None:
            raise ValueError(f"{source}: {name} must be {_described(rule)}, not {reprlib.repr(value)}")
        return converted

    def check_section(section: Config, keys: Keys, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in section.items():
            if key in keys:
                if not on_unknown and _is_for_a_script(value, keys[key]):
                    yield key, _converted(value, keys[key].also_in_scripts)
                elif value is not None:
                    yield key, check(value, keys[key].rule, prefix + key)
                continue
            if meant := _misspelt(str(key), section, keys):
                mistake = f"{source}: unknown key {f'{prefix}{key}'!r}; did you mean {meant!r}?"
                if on_unknown:
                    raise ValueError(mistake)
                warnings.warn(mistake, stacklevel=1)  # a script may read it, so tt-train never refuses one
            elif on_unknown:
                homes = " or ".join(paths_of(key)) or prefix + str(nearest(str(key), keys, 0))
                on_unknown(f"{source}: unknown key {prefix}{key}; the nearest valid key is {homes}")
            yield key, value

    return dict(check_section(config, SECTIONS, ""))


def _is_for_a_script(value: Any, key: Key) -> bool:
    if key.also_in_scripts is None or _converted(value, key.rule) is not None:
        return False
    return _converted(value, key.also_in_scripts) is not None


def _misspelt(key: str, section: Config, keys: Keys) -> str | None:
    """The known key that `key` was likely meant to be. `eval_batch_size` beside `batch_size` is a script's own."""
    meant = nearest(key, keys, LIKELY_MISSPELLING)
    is_longer = meant and meant in section and set(meant.split("_")) < set(filter(None, key.split("_")))
    return None if is_longer else meant


def nearest(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)), None)


def _converted(value: Any, rule: Any) -> Any:
    """`value` as `rule` wants it, or None. Text may stand for any scalar, because `${VAR}` and quotes give text."""
    if rule is object:
        return value
    if not isinstance(value, str | numbers.Real | os.PathLike):
        return None
    word = str(value).strip().lower()
    if rule is str:
        return None if isinstance(value, bool) else str(value)
    if rule is bool:
        return SWITCHES.get(word)
    if isinstance(rule, tuple):
        if "enabled" in rule and word in SWITCHES:
            return "enabled" if SWITCHES[word] else "disabled"
        return word if word in rule else None
    if isinstance(rule, Number):
        with contextlib.suppress(ValueError):
            number = float(word)
            if math.isfinite(number) and rule.least <= number <= rule.most and rule.kind(number) == number:
                return rule.kind(number)
    return None


def _described(rule: Any) -> str:
    if isinstance(rule, tuple):
        return f"one of {', '.join(rule)}"
    if isinstance(rule, dict):
        return "a section of indented `key: value` lines"
    if isinstance(rule, list):
        return "a list in square brackets"
    return {bool: "true or false", str: "text"}.get(rule, str(rule))
