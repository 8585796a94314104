"""From a resolved config to a mesh, a model and a trainer."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttml import mpi
from ttml.common.config import DeviceConfig, SchedulerConfig, TransformerConfig, from_section
from ttml.common.config_schema import Config, section
from ttml.common.model_factory import check_tensor_parallel, create_transformer
from ttml.common.schedulers import SpeedrunScheduler, linear_warmup_lambda
from ttml.common.utils import build_mesh, round_up_to_tile
from ttml.core import distributed
from ttml.datasets import Batch
from ttml.device import DataType
from ttml.device.ops import collectives, sharding, sockets
from ttml.device.runtime import dry
from ttml.device.tensor.layout import TILE_SIDE
from ttml.models.deepseek.moe import MoE
from ttml.models.distributed.gpt2 import create_gpt2_model
from ttml.models.mlp import MultiLayerPerceptron, MultiLayerPerceptronParameters, create_mlp_model
from ttml.models.nanogpt import NanoGPT
from ttml.models.transformer import WeightTyingType
from ttml.modules import AbstractModuleBase, LoraConfig, LoraModel
from ttml.modules.lora import without_lora
from ttml.pretrained import load_pretrained
from ttml.trainers.app import run_folder
from ttml.trainers.callback import TrainerCallback
from ttml.trainers.modelling import DTYPES
from ttml.trainers.sft_trainer import Schedule, SFTConfig, SFTTrainer

DECAYS: dict[str, Callable[[float], float]] = {
    "warmup_linear": lambda done: 1 - done,
    "warmup_cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@contextmanager
def configured_mesh(config: Config) -> Iterator[distributed.Mesh]:
    """Open the config's mesh for the block, if it has more than one chip, and check that a batch divides over it."""
    devices = DeviceConfig(config)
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
    return from_section(MultiLayerPerceptronParameters, section(config, "mlp_config"))


def new_model(config: Config, classes: int = 0) -> AbstractModuleBase:
    """The config's model with fresh weights. A transformer's vocabulary grows to hold `classes` ids."""
    model: AbstractModuleBase
    if "mlp_config" in config:
        sizes = mlp_sizes(config)
        if _is_tensor_parallel():
            check_tensor_parallel(type(sizes))
        if classes > sizes.output_features:
            raise ValueError(f"mlp_config.output_features is {sizes.output_features}, but there are {classes} classes")
        model = create_mlp_model(sizes)
    else:
        transformer = TransformerConfig(config)
        if classes:
            transformer.vocab_size = max(classes, config["transformer_config"].get("vocab_size", 0))
        if _is_tensor_parallel():  # the padding joins the vocabulary, so that one chip opens the checkpoint
            multiple = math.lcm(TILE_SIDE, distributed.mesh().axis_size("tp"))
            transformer.vocab_size = round_up_to_tile(transformer.vocab_size, multiple)
        model = create_transformer(transformer, _is_tensor_parallel())
    return model.to(DTYPES[config["training_config"].setdefault("dtype", "bfloat16")])


def starting_model(config: Config, resumed: Path | None = None) -> tuple[AbstractModuleBase, Any, int | None]:
    """The model and tokenizer that `from_model` names, and the context to train on, which an MLP lacks.

    A `resumed` run has all three in its own folder, so the model that it started from may be gone.
    """
    training = config["training_config"]
    source = training["from_model"]
    model: Any
    if resumed:
        model, tokenizer = run_folder.empty_model(resumed, lora=None), run_folder.open_tokenizer(resumed)
    elif run_folder.is_run(source) and "revision" not in training:
        model, tokenizer = run_folder.open_model(source), run_folder.open_tokenizer(source)
    else:
        model, tokenizer = load_pretrained(source, DTYPES.get(training.get("dtype")), training.get("revision"))
    dtype = DTYPES[training.setdefault("dtype", _own_dtype(model))]
    is_mlp = isinstance(without_lora(model), MultiLayerPerceptron)
    if is_mlp != ("mlp_config" in config):
        kind, fitting = ("an MLP", "mlp") if is_mlp else ("a language model", "finetune")
        raise ValueError(f"{resumed or source} is {kind}, but the config is not for one: use one such as {fitting}")
    if isinstance(model, LoraModel):
        model = model.to(DataType.FLOAT32).merge()
        # An adapter on the head unties it.
        if hasattr(model.config, "weight_tying") and model.tok_emb.weight.tensor is not model.fc.weight.tensor:
            model.config = dataclasses.replace(model.config, weight_tying=WeightTyingType.Disabled)
    model = _split_over_chips(model) if _is_tensor_parallel() else model
    context = None if is_mlp else min(TransformerConfig(config).max_sequence_length, model.context_length)
    return model.to(dtype), tokenizer, context


def _own_dtype(model: AbstractModuleBase) -> str:
    """bfloat16 would round away much of what float32 weights or merged adapters have learned."""
    return "float32" if isinstance(model, LoraModel) else next(iter(model.parameters().values())).dtype.name.lower()


def build_trainer(
    config: Config, model: AbstractModuleBase, train: Iterable[Batch], validation: Iterable[Batch] | None, steps: int
) -> SFTTrainer:
    training, devices, mesh = config["training_config"], DeviceConfig(config), distributed.maybe_mesh()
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
        enable_fsdp=mesh is not None and mesh.has_axis("fsdp"),
        fsdp_replicate_params=devices.fsdp_replicate_params,
    )
    trainer = SFTTrainer(model, train, validation, settings, optimizer, precision=training.get("precision"))
    if layers := [module for module in model.modules() if isinstance(module, MoE)]:
        trainer.callbacks.append(_ExpertBalancing(layers))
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


@dataclasses.dataclass
class _ExpertBalancing(TrainerCallback):
    """Moves each router's bias by the tokens of one step, on all ranks, and by none of validation's."""

    layers: list[MoE]

    def on_before_optimizer_step(self, trainer: Any) -> None:
        for layer in self.layers:
            if trainer.world.size > 1:
                own = layer.token_counts.value
                own = collectives.all_reduce(own, sharding.describe(own).axes)
                layer.token_counts.set_value(*sockets.all_reduce([own], [own], trainer.world.communicator))
            layer.update_expert_bias()

    def on_step_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        for layer in self.layers:
            layer.reset_token_counts()

    on_train_begin = on_save = on_step_end


def _without_decay(model: AbstractModuleBase, words: list[str]) -> list[str]:
    return [name for name in model.parameters() if any(word in name for word in words)]


def _is_tensor_parallel() -> bool:
    mesh = distributed.maybe_mesh()
    return mesh is not None and mesh.has_axis("tp") and mesh.axis_size("tp") > 1


def _split_over_chips(model: Any) -> AbstractModuleBase:
    check_tensor_parallel(type(model.config))
    split: AbstractModuleBase
    if isinstance(model, NanoGPT):
        split = create_gpt2_model(model.config).to(model.fc.weight.tensor.dtype)
    else:
        split = run_folder.rebuild(run_folder.describe(model), use_tp=True)
    whole, head = model.parameters(), tuple(model.fc.weight.tensor.shape)
    if sharding.whole_shape(split.state_dict()["fc.weight"].value) != head:
        raise ValueError(f"the model's {head[2]} token ids do not divide over the chips of enable_tp")
    for name, tensor in () if dry.active() else split.parameters().items():
        tensor.set_value(sharding.from_whole(whole[name].to_numpy(), tensor.value))
    return split
