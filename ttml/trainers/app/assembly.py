"""From a resolved config to a mesh, a model and a trainer."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttml import mpi
from ttml.common.config import DeviceConfig, SchedulerConfig, TransformerConfig, from_section
from ttml.common.config_schema import Config
from ttml.common.model_factory import create_transformer
from ttml.common.schedulers import SpeedrunScheduler, linear_warmup_lambda
from ttml.common.utils import build_mesh
from ttml.core import distributed
from ttml.datasets import Batch
from ttml.device import DataType
from ttml.device.ops import sharding
from ttml.device.runtime import dry
from ttml.models.llama import Llama
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters, create_mlp_model
from ttml.models.transformer import WeightTyingType
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel
from ttml.pretrained import load_pretrained
from ttml.trainers.app import run_folder
from ttml.trainers.callback import TrainerCallback
from ttml.trainers.modelling import DTYPES, without_lora
from ttml.trainers.sft_trainer import Schedule, SFTConfig, SFTTrainer

MLP_DEFAULTS = {"input_features": 784, "hidden_features": [128, 128], "output_features": 10}
DECAYS: dict[str, Callable[[float], float]] = {
    "warmup_linear": lambda done: 1 - done,
    "warmup_cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@contextmanager
def configured_mesh(config: Config) -> Iterator[distributed.Mesh]:
    """Open the config's mesh for the block, if it has more than one chip, and check that a batch divides over it."""
    devices = DeviceConfig(config)
    if devices.enable_fsdp:
        raise ValueError("device_config.enable_fsdp is not supported: use enable_ddp or enable_tp")
    mesh = build_mesh(devices)
    mpi.world().check_batch_size(config["training_config"]["batch_size"], mesh)
    if mesh.num_devices() == 1:
        yield mesh
        return
    distributed.open_device_mesh(mesh, devices.device_ids)
    try:
        yield mesh
    finally:
        distributed.close_device_mesh()


def mlp_sizes(config: Config) -> MultiLayerPerceptronParameters:
    return from_section(MultiLayerPerceptronParameters, MLP_DEFAULTS | config["mlp_config"])


def new_model(config: Config, classes: int = 0) -> AbstractModuleBase:
    """The config's model with fresh weights. A transformer's vocabulary grows to hold `classes` ids."""
    model: AbstractModuleBase
    if "mlp_config" in config:
        sizes = mlp_sizes(config)
        if _is_tensor_parallel():
            raise ValueError("enable_tp needs model_type llama; the MLP has no tensor-parallel form, so use enable_ddp")
        if classes > sizes.output_features:
            raise ValueError(f"mlp_config.output_features is {sizes.output_features}, but there are {classes} classes")
        model = create_mlp_model(sizes)
    else:
        transformer = TransformerConfig(config)
        if classes:
            transformer.vocab_size = max(classes, config["transformer_config"].get("vocab_size", 0))
        model = create_transformer(transformer, _is_tensor_parallel())
    return model.to(DTYPES[config["training_config"]["dtype"]])


def starting_model(config: Config, resumed: Path | None = None) -> tuple[AbstractModuleBase, Any, int | None]:
    """The model and tokenizer that `from_model` names, and the context to train on, which an MLP lacks.

    A `resumed` run has all three in its own folder, so the model that it started from may be gone.
    """
    source, dtype = config["training_config"]["from_model"], DTYPES[config["training_config"]["dtype"]]
    model: Any
    if resumed:
        model, tokenizer = run_folder.empty_model(resumed, lora=None), run_folder.open_tokenizer(resumed)
    elif run_folder.is_run(source):
        model, tokenizer = run_folder.open_model(source), run_folder.open_tokenizer(source)
    else:
        model, tokenizer = load_pretrained(source, dtype)
    is_mlp = isinstance(without_lora(model), MultiLayerPerceptron)
    if is_mlp != ("mlp_config" in config):
        kind, fitting = ("an MLP", "mlp") if is_mlp else ("a language model", "finetune")
        raise ValueError(f"{resumed or source} is {kind}, but the config is not for one: use one such as {fitting}")
    if isinstance(model, LoraModel):
        model = model.to(DataType.FLOAT32).merge()
        if not is_mlp and model.tok_emb.weight.tensor is not model.fc.weight.tensor:  # an adapter on the head unties it
            model.config = dataclasses.replace(model.config, weight_tying=WeightTyingType.Disabled)
    model = _split_over_chips(model) if _is_tensor_parallel() else model
    context = None if is_mlp else min(TransformerConfig(config).max_sequence_length, model.context_length)
    return model.to(dtype), tokenizer, context


def build_trainer(
    config: Config, model: AbstractModuleBase, train: Iterable[Batch], validation: Iterable[Batch] | None, steps: int
) -> SFTTrainer:
    training = config["training_config"]
    if "lora_config" in config:
        model = LoraModel(model, from_section(LoraConfig, config["lora_config"]))
    optimizer = {
        "lr": 1e-3 if "sgd" in training["optimizer"].get("type", "").lower() else 3e-4,
        **training["optimizer"],
    }
    if exempt := _without_decay(model, training["no_weight_decay"]):
        optimizer["param_groups"] = [*optimizer.get("param_groups", ()), {"params": exempt, "weight_decay": 0.0}]
    settings = SFTConfig(
        max_steps=steps,
        gradient_accumulation_steps=training["gradient_accumulation_steps"],
        eval_interval=training["eval_every"] or steps,
        save_interval=training["model_save_interval"] or steps,
        save_seconds=training["save_seconds"],
        log_interval=training["logging_interval"],
        max_grad_norm=training["clip_grad_norm_max_norm"] if training["use_clip_grad_norm"] else 0.0,
        gradient_checkpointing=config.get("transformer_config", {}).get("runner_type") == "memory_efficient",
    )
    trainer = SFTTrainer(model, train, validation, settings, optimizer, precision=training.get("precision"))
    if "scheduler_config" in config:
        speedrun = SpeedrunScheduler(SchedulerConfig(config))
        trainer.lr_schedule = speedrun.lr_at
        trainer.callbacks.append(_Beta1Schedule(speedrun))
    elif training["scheduler_type"] in DECAYS:
        trainer.lr_lambda = _warmup_then_decay(training, training["lr_schedule_steps"] or steps)
    return trainer


def _warmup_then_decay(training: Config, steps: int) -> Schedule:
    warmup, floor = training.get("warmup_steps", int(steps * training["warmup_ratio"])), training["min_lr_ratio"]
    rise, decay = linear_warmup_lambda(warmup), DECAYS[training["scheduler_type"]]

    def factor(step: int) -> float:
        if step < warmup:
            return rise(step)
        return float(floor + (1 - floor) * decay(min((step - warmup) / max(steps - warmup, 1), 1)))

    return factor


@dataclasses.dataclass
class _Beta1Schedule(TrainerCallback):
    speedrun: SpeedrunScheduler

    def on_before_optimizer_step(self, trainer: Any) -> None:
        if (beta1 := self.speedrun.beta1_at(trainer.step)) is not None:
            trainer.optimizer.set_group_options("beta1", [beta1] * len(trainer.optimizer.get_group_lrs()))


def _without_decay(model: AbstractModuleBase, words: list[str]) -> list[str]:
    return [name for name in model.parameters() if any(word in name for word in words)]


def _is_tensor_parallel() -> bool:
    mesh = distributed.maybe_mesh()
    return mesh is not None and mesh.has_axis("tp") and mesh.axis_size("tp") > 1


def _split_over_chips(model: AbstractModuleBase) -> AbstractModuleBase:
    if not isinstance(model, Llama):
        raise ValueError(f"enable_tp needs a Llama; {model.get_name()} has no tensor-parallel form, so use enable_ddp")
    split, whole = run_folder.rebuild(run_folder.describe(model), use_tp=True), model.parameters()
    for name, tensor in () if dry.active() else split.parameters().items():
        tensor.set_value(sharding.from_whole(whole[name].to_numpy(), tensor.value))
    return split
