"""Every key that a config may have, and reading YAML against them as people type it."""

import contextlib
import difflib
import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ttml.datasets.text import read_lines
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


Keys = dict[str, Any]
"""A rule for each key: a `Number`, `bool`, `str`, a tuple of choices, a list of one rule, more `Keys`, or `object`."""

COUNT, POSITIVE, REAL, FRACTION = Number(int), Number(int, 1), Number(float), Number(float, 0, 1)
DTYPES = ("bfloat16", "float32")


def _unused(names: str) -> Keys:
    """Keys that tt-train reads and that change nothing here."""
    return dict.fromkeys(names.split(), object)


OPTIMIZER: Keys = {
    "type": str,
    **dict.fromkeys(["lr", "epsilon", "weight_decay", "momentum", "dampening"], REAL),
    **dict.fromkeys(["beta1", "beta2"], FRACTION),
    **dict.fromkeys(["amsgrad", "stochastic_rounding", "kahan_summation", "nesterov"], bool),
    "ns_steps": POSITIVE,
    "param_groups": object,
}
MLP: Keys = {"input_features": POSITIVE, "hidden_features": [POSITIVE], "output_features": POSITIVE}
TRAINING: Keys = {
    "seed": Number(int, 0, 2**32 - 1),
    **dict.fromkeys(["batch_size", "validation_batch_size", "gradient_accumulation_steps", "max_steps"], POSITIVE),
    **dict.fromkeys(["num_epochs", "eval_every", "model_save_interval", "warmup_steps", "lr_schedule_steps"], COUNT),
    **dict.fromkeys(["model_config", "checkpoint_dir", "data_path", "tokenizer_path"], str),
    "tokenizer_type": ("char", "bpe"),
    "scheduler_type": ("identity", "warmup_linear", "warmup_cosine"),
    **dict.fromkeys(["warmup_ratio", "min_lr_ratio", "beta1", "beta2"], FRACTION),
    **dict.fromkeys(["clip_grad_norm_max_norm", "learning_rate", "eps", "weight_decay", "momentum"], REAL),
    **dict.fromkeys(["use_clip_grad_norm", "use_moreh_adamw", "use_kahan_summation", "use_no_op"], bool),
    "logging_interval": POSITIVE,
    "optimizer": OPTIMIZER,
    "precision": dict.fromkeys(["master_dtype", "reduce_dtype"], (*DTYPES, "bf16", "fp32")),
    "mlp_config": MLP,
    **_unused("project_name model_type model_path is_eval"),
    # ttml's own
    "dtype": DTYPES,
    "encoding": str,
    "save_seconds": REAL,
    "from_model": str,
    "no_weight_decay": [str],
    "validation_fraction": Number(float, 0, 0.9),
    "validation_tokens": POSITIVE,
    "final_validation_tokens": POSITIVE,
}
TRANSFORMER: Keys = {
    "model_type": str,
    "runner_type": ("default", "memory_efficient"),
    **dict.fromkeys(["num_heads", "num_groups", "num_blocks", "embedding_dim", "intermediate_dim"], POSITIVE),
    **dict.fromkeys(["vocab_size", "max_sequence_length"], POSITIVE),
    "dropout_prob": FRACTION,
    "weight_tying": ("enabled", "disabled"),
    "theta": Number(float, 1),
    "rope_scaling": {
        **dict.fromkeys(["scaling_factor", "high_freq_factor", "low_freq_factor"], REAL),
        "original_context_length": COUNT,
    },
    "positional_embedding_type": ("trainable", "fixed"),
    "experimental": {"use_composite_layernorm": bool},
    **_unused("model_path"),
    "bias": bool,  # ttml's own
}
SECTIONS: Keys = {
    "training_config": TRAINING,
    "transformer_config": TRANSFORMER,
    "mlp_config": MLP,
    "device_config": {
        "mesh_shape": [POSITIVE],
        "device_ids": [COUNT],
        **dict.fromkeys(["enable_ddp", "enable_tp", "enable_fsdp"], bool),
    },
    "scheduler_config": {
        **dict.fromkeys(["max_lr", "min_lr"], REAL),
        **dict.fromkeys(["beta1_start", "beta1_end"], FRACTION),
        **dict.fromkeys(["warmup_steps", "hold_steps", "total_steps", "beta1_warmup_steps"], COUNT),
    },
    "multihost_config": {
        "enabled": bool,
        "num_workers": POSITIVE,
        "socket_type": str,
        **_unused("pipeline_parallel_config"),
    },
    "eval_config": {
        "temperature": REAL,
        "top_k": COUNT,
        "top_p": FRACTION,
        **_unused("repetition_penalty"),
        # ttml's own
        "prompt": str,
        "sample_tokens": COUNT,
    },
    "lora_config": {
        "rank": POSITIVE,
        "alpha": REAL,
        "lora_dropout": FRACTION,
        **dict.fromkeys(["target_modules", "trainable_modules"], [str]),  # noqa: RUF024 (never changed)
        **dict.fromkeys(["use_rslora", "is_bias_trainable"], bool),
    },
}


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


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_expanded)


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
    """The file's checked contents. A key that resembles no known one is kept, and reported to `on_unknown`."""
    text = "".join(read_lines(path, advice="save it as UTF-8"))
    text = text.replace("\xa0", " ")  # web pages indent with no-break spaces
    contents = parse_yaml(text, path)
    if not isinstance(contents, dict):
        raise ValueError(f"{path} is not a config: it should have sections such as `training_config:`")
    return checked(contents, path, on_unknown)


def checked(config: Config, source: object, on_unknown: OnUnknown | None = None) -> Config:
    """`config` with each known key's value in its proper type. A known key left empty is left out."""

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
                if value is not None:
                    yield key, check(value, keys[key], prefix + key)
                continue
            if meant := _misspelt(str(key), section, keys):
                raise ValueError(f"{source}: unknown key {f'{prefix}{key}'!r}; did you mean {meant!r}?")
            if on_unknown:
                homes = " or ".join(paths_of(key)) or prefix + str(nearest(str(key), keys, 0))
                on_unknown(f"{source}: unknown key {prefix}{key}; the nearest valid key is {homes}")
            yield key, value

    return dict(check_section(config, SECTIONS, ""))


def _misspelt(key: str, section: Config, keys: Keys) -> str | None:
    """The known key that `key` was likely meant to be. `eval_batch_size` beside `batch_size` is a script's own."""
    meant = nearest(key, keys, LIKELY_MISSPELLING)
    is_longer = meant and meant in section and set(meant.split("_")) < set(filter(None, key.split("_")))
    return None if is_longer else meant


def nearest(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)), None)


def paths_of(key: str, keys: Keys = SECTIONS) -> Iterator[str]:
    """The dotted path of each known key that is called `key`."""
    for name, rule in keys.items():
        if name == key:
            yield name
        elif isinstance(rule, dict):
            yield from (f"{name}.{path}" for path in paths_of(key, rule))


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
