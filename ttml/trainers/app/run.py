"""`ttml train` as a Python call."""

import gc
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttml import checkpointing, mpi
from ttml.common.config import ConfigOrPath
from ttml.common.config_schema import Config
from ttml.common.utils import count_parameters, set_seed
from ttml.device import settings
from ttml.device.tensor.pool import pool
from ttml.generation import generate
from ttml.modules import AbstractModuleBase, LoraModel
from ttml.modules.evaluation import evaluating
from ttml.pretrained import PretrainedTokenizer, save_adapter, save_pretrained
from ttml.pretrained.adapters import why_not_an_adapter
from ttml.pretrained.loading import is_adapter
from ttml.trainers.app import assembly, recipe, run_folder
from ttml.trainers.app.data import Data, load_for_trained, load_labelled_images, load_text
from ttml.trainers.app.metrics import MetricsRecorder, Plotter, read_metrics
from ttml.trainers.callback import TrainerCallback
from ttml.trainers.sft_trainer import SFTTrainer

EXPORT, ADAPTER = "export", "adapter"


@dataclass
class Outcome:
    """What a finished run left. Under MPI, only rank 0's has more than the folder."""

    folder: Path
    val_loss: float | None = None
    sample: str | None = None  # of a language model
    accuracy: float | None = None  # of a classifier, on its test set
    export: Path | None = None  # of a fine-tuned Hugging Face model
    adapter: Path | None = None  # its LoRA adapters, for peft


def train(
    config: ConfigOrPath | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[TrainerCallback] = (),
) -> Outcome:
    """Train as `config` says, into the folder `out`. See `recipe.resolve` for `config` and `overrides`.

    `resume` continues from the folder's checkpoint, if it has one yet, and by default with the folder's config.
    """
    world = mpi.world()
    with world.failing_together(), ExitStack() as held:
        folder = None if out is None else Path(out).expanduser()
        if resume and folder is None:
            raise ValueError("--resume needs --out, the folder of the run to continue")
        if folder and world.is_first:
            run_folder.check_free(folder, resume)  # before the slow work, and again when it is claimed
        if folder and config is None and resume and (folder / run_folder.CONFIG).is_file():
            config = folder / run_folder.CONFIG
        resolved = recipe.resolve(config, overrides)

        with assembly.configured_mesh(resolved):
            has_saved = folder is not None and (folder / run_folder.CHECKPOINT).is_file()
            trainer, data = _assembled(resolved, folder if resume and has_saved else None)
            world.gather(None)  # every rank has read the folder's config before the first one writes it
            if world.is_first:
                folder = held.enter_context(run_folder.claimed(folder, _name(config, resolved), resume))
            folder = Path(world.from_first(str(folder)))
            _attach(trainer, folder, data)
            trainer.callbacks += callbacks
            try:
                trainer.train()
            except SystemExit:
                if world.is_first:
                    command = shlex.join(["ttml", "train", "--resume", "--out", str(folder)])
                    with suppress(OSError):  # the signal may have ended the reader too
                        print(f"stopped after step {trainer.step}; continue with: {command}", flush=True)
                raise
        del trainer  # its weights and moments, before the saved ones are opened
        gc.collect()
        return _finished(folder, resolved, data) if world.is_first else Outcome(folder)


def _name(config: ConfigOrPath | None, resolved: Config) -> str:
    if isinstance(config, str | Path):
        return Path(config).stem
    return "run" if config else recipe.default_config(resolved["training_config"].get("from_model"))


def _keep_choices(config: Config, saved: Config) -> None:
    """A resumed run keeps its batching, its dtype and its adapted layers, whatever the defaults are by now."""
    before = {"batching": "windows", **saved.get("training_config", {})}
    for key in ("batching", "dtype"):
        if key in before:
            config["training_config"].setdefault(key, before[key])
    if "lora_config" in config and "lora_config" in saved:
        shipped = recipe.resolve("lora", {"from_model": "any"})["lora_config"]
        if config["lora_config"]["target_modules"] == shipped["target_modules"]:
            config["lora_config"]["target_modules"] = saved["lora_config"]["target_modules"]


def _assembled(config: Config, resumed: Path | None) -> tuple[SFTTrainer, Data]:
    training = config["training_config"]
    set_seed(training["seed"])
    if resumed:
        _keep_choices(config, checkpointing.read_header(resumed / run_folder.CHECKPOINT).get("config", {}))
    if training.get("from_model"):
        model, tokenizer, _ = assembly.starting_model(config, resumed)
        data = load_for_trained(config, model, tokenizer)
    else:
        if "mlp_config" in config:
            data = load_labelled_images(training, assembly.mlp_sizes(config).input_features)
        else:
            data = load_text(config)
        model = assembly.new_model(config, data.classes)
    if data.tokenizer:
        data.tokenizer.encode(config["eval_config"].get("prompt", ""))  # a bad prompt should not wait for the end
    if not len(data.train):
        raise ValueError(f"batch_size {training['batch_size']} is more than the {len(data.train.dataset)} examples")
    steps = training["max_steps"]
    if training["num_epochs"]:
        steps = min(steps, -(-training["num_epochs"] * len(data.train) // training["gradient_accumulation_steps"]))
    trainer = assembly.build_trainer(config, model, data.train, data.validation, steps)
    trainer.final_eval_dataloader = data.final_validation
    trainer.header = {"model": run_folder.describe(trainer.model), "config": config, "data": data.fingerprint}
    return trainer, data


def _attach(trainer: SFTTrainer, folder: Path, data: Data) -> None:
    """Resume from the folder if it has a checkpoint, and have the trainer write there."""
    checkpoint, config = folder / run_folder.CHECKPOINT, trainer.header["config"]
    trainer.config.checkpoint_dir, trainer.config.checkpoint_name = str(folder), run_folder.CHECKPOINT
    resumes = trainer.world.from_first(checkpoint.is_file())
    if resumes:
        saved = checkpointing.read_header(checkpoint)
        changes = recipe.differences(saved.get("config", {}), config)
        if changes or saved.get("data") != data.fingerprint:
            raise ValueError(
                f"cannot resume {folder}: {changes[0] if changes else 'the data has changed'}; "
                f"restore it, or start a new run from these weights with --from {folder}"
            )
        if saved["step"] > trainer.config.max_steps:
            raise ValueError(
                f"{folder} is at step {saved['step']}, past the {trainer.config.max_steps} asked for: "
                "--steps counts from the start of the run"
            )
        trainer.load_checkpoint(checkpoint)
    if not trainer.world.is_first:
        return
    run_folder.write_config(folder, config)
    if not resumes:
        run_folder.write_tokenizer(folder, data.tokenizer)
    trainer.callbacks += [MetricsRecorder(folder), *[Plotter(folder)] * Plotter.is_available()]

    total, trained = (count_parameters(trainer.model, trainable_only) for trainable_only in (False, True))
    size = f"{total:,} parameters" + f" ({trained:,} trainable)" * (trained < total)
    start = f"resuming {folder} after step {trainer.step}" if resumes else f"writing to {folder}"
    print(f"{size} on the {settings.current().engine} engine; {start}", flush=True)
    training = config["training_config"]
    if trainer.config.max_steps < training["max_steps"]:
        print(f"num_epochs {training['num_epochs']} ends the run after step {trainer.config.max_steps}", flush=True)
    if data.report:
        print(data.report, flush=True)
    if not training["data_path"]:
        stand_in = "generated images" if "mlp_config" in config else "the text of Python's reference manual"
        print(f"no --data, so training on {stand_in}", flush=True)


def _finished(folder: Path, config: Config, data: Data) -> Outcome:
    """The figures come from the saved model, on one chip, as whoever opens the folder will find it."""
    model, records = run_folder.open_model(folder), read_metrics(folder)
    outcome = Outcome(folder, records[-1].get("val_loss") if records else None)
    if isinstance(data.tokenizer, PretrainedTokenizer) and config["training_config"].get("from_model"):
        outcome.export = folder / EXPORT
        pool.release()  # or the export would come on top of what training held
        save_pretrained(model, data.tokenizer, outcome.export)
        if isinstance(model, LoraModel):
            outcome.adapter = _saved_adapter(model, folder / ADAPTER, config["training_config"])
    if "mlp_config" in config:
        outcome.accuracy = _accuracy(model, data)
    elif data.tokenizer and config["eval_config"]["sample_tokens"]:
        outcome.sample = _sample(model, data, config["eval_config"], config["training_config"]["seed"])
    return outcome


def _saved_adapter(model: LoraModel, folder: Path, training: Config) -> Path | None:
    base, revision, reason = training["from_model"], training.get("revision"), why_not_an_adapter(model)
    if run_folder.is_run(base):
        base = Path(base, EXPORT)
        reason = reason if base.is_dir() else f"there is no {base} for peft to put it on"
    else:
        with suppress(OSError):  # a resumed run's base may be out of reach by now
            reason = f"{base} is an adapter itself, and not a whole model" if is_adapter(base, revision) else reason
    if reason:
        print(f"no {folder}, since {reason}", flush=True)
        return None
    save_adapter(model, folder, base, revision)
    return folder


def _accuracy(model: AbstractModuleBase, data: Data) -> float:
    assert data.validation is not None
    right = 0
    with evaluating(model):
        for batch in data.validation.batches(epoch=0, whole=True):
            right += (model(batch.input_ids).to_numpy().argmax(-1).ravel() == batch.labels.to_numpy().ravel()).sum()
    return float(right / len(data.validation.dataset))


def _sample(model: AbstractModuleBase, data: Data, options: Config, seed: int) -> str:
    """The continuation of `prompt`, or else of the corpus's first token or of a record's question."""
    prompt: str = options.get("prompt") or data.tokenizer.decode(data.opening)
    if options.get("prompt") and data.has_chats:
        prompt = data.tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)
    limits = {key: options.get(key) or None for key in ("top_k", "top_p")}
    pieces = generate(
        model, data.tokenizer, prompt, options["sample_tokens"], options["temperature"], seed=seed, **limits
    )
    return prompt + "".join(pieces)
