"""`ttml estimate` as a Python call: dry runs of the training step, which need no data and compute no values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttml import device, mpi
from ttml.autograd import Tensor
from ttml.checkpointing.state import tables
from ttml.common.config import ConfigOrPath, TransformerConfig
from ttml.common.config_schema import Config
from ttml.common.data import load_bpe
from ttml.common.utils import count_parameters
from ttml.datasets.dataloader import Batch, token_batch, upload
from ttml.device.card import cards, ledger, pages
from ttml.device.profiler import Profile
from ttml.modules import AbstractModuleBase
from ttml.trainers.app import assembly, recipe
from ttml.trainers.sft_trainer import SFTTrainer


@dataclass
class Estimate:
    """Memory is one chip's, in bytes. Batch sizes are global."""

    parameters: int
    batch_size: int
    context: int | None  # None for the MLP
    memory: dict[str, int]  # the peak, by what it holds
    largest_batch: int  # 0 if none fits
    profile: Profile  # of one optimizer step

    @property
    def fits(self) -> bool:
        return self.profile.fits


def estimate(
    config: ConfigOrPath | None = None, card: str | None = None, overrides: Mapping[str, Any] | None = None
) -> Estimate:
    """Size a config on `card`, which defaults to the current one."""
    resolved = recipe.resolve(config, overrides)
    training = resolved["training_config"]
    with (
        device.configure(card=card or cards.current().name),
        ledger.unlimited(),
        assembly.configured_mesh(resolved) as mesh,
        device.dry_run(),
    ):
        model, context = _model(resolved)
        trainer = assembly.build_trainer(resolved, model, (), None, training["max_steps"])
        accumulated, replicas = training["gradient_accumulation_steps"], mpi.data_parallel_chips(mesh)

        def step(rows: int, batches: int) -> Profile:
            trainer.optimizer.zero_grad()
            with device.profile() as profile:
                trainer.compute_gradients([_batch(resolved, rows, context) for _ in range(batches)])
                trainer.update()
            return profile

        profile = step(training["batch_size"], accumulated)
        memory = _memory(trainer, profile.peak_dram_bytes)
        # From the second batch on the gradients are already there, so further ones add nothing to the peak.
        each = _largest(
            lambda rows: step(rows * replicas, min(accumulated, 2)), profile, training["batch_size"] // replicas
        )
        return Estimate(
            count_parameters(trainer.model), training["batch_size"], context, memory, each * replicas, profile
        )


def _model(config: Config) -> tuple[AbstractModuleBase, int | None]:
    training = config["training_config"]
    if training.get("from_model"):
        model, _, context = assembly.starting_model(config)
        return model, context
    if "mlp_config" in config:
        return assembly.new_model(config), None
    asks_tokenizer = training["tokenizer_type"] == "bpe" and "vocab_size" not in config["transformer_config"]
    classes = load_bpe(training.get("tokenizer_path")).vocab_size if asks_tokenizer else 0
    return assembly.new_model(config, classes), TransformerConfig(config).max_sequence_length


def _batch(config: Config, rows: int, context: int | None) -> Batch:
    def zeros(*shape: int) -> Any:
        return np.broadcast_to(np.uint32(0), (rows, *shape))

    if context:
        return token_batch(zeros(context), zeros(context))
    features = assembly.mlp_sizes(config).input_features
    return Batch(upload(zeros(1, 1, features), device.DataType.FLOAT32), upload(zeros(1), device.DataType.UINT32))


def _memory(trainer: SFTTrainer, peak: int) -> dict[str, int]:
    def size(tensors: Iterable[Tensor]) -> int:
        return sum(pages.stored_bytes(tensor.value.spec, cards.current()) for tensor in tensors)

    memory = {
        "weights": size(trainer.parameters.values()),
        "gradients": size(tensor for tensor in trainer.parameters.values() if tensor.requires_grad),
        "optimizer": size(
            tensor for _, table in tables(trainer.optimizer.get_state_dict()) for tensor in table.values()
        ),
    }
    return {**memory, "activations and the rest": peak - sum(memory.values())}


def _largest(step: Callable[[int], Profile], known: Profile, rows: int) -> int:
    """The most rows for which `step` fits, given the profile at `rows`. It doubles, and then bisects."""
    fitting, failing = (rows, 0) if known.fits else (0, rows)
    while not failing or failing - fitting > 1:
        rows = (fitting + failing) // 2 if failing else 2 * fitting
        fitting, failing = (rows, failing) if step(rows).fits else (fitting, rows)
    return fitting
