"""Group relative policy optimisation (Shao et al., 2024), with no KL term: reinforcement learning from a reward."""

import inspect
import json
import shutil
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ttml import mpi
from ttml.autograd import AutoContext, Tensor, no_grad
from ttml.common.utils import create_optimizer
from ttml.core import distributed
from ttml.core.state import by_name
from ttml.core.tensor_files import write_safetensors
from ttml.device.mesh import Shard
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops.sharding import to_whole
from ttml.ops import flat
from ttml.optimizers import OptimizerBase

Ids = list[int]


class GRPOCompleter(ABC):
    """Generates with a model, and scores what it generated."""

    @property
    @abstractmethod
    def model(self) -> Any: ...

    @property
    @abstractmethod
    def tokenizer(self) -> Any: ...

    @abstractmethod
    def generate(self, prompts: list[Ids]) -> list[Ids]:
        """`num_generations` completions of the first prompt, then as many of the second, and so on."""

    @abstractmethod
    def generate_str(self, prompt_strs: list[str]) -> list[str]:
        """`generate`, from text to text."""

    @abstractmethod
    def compute_nlog_probs(self, prompts: list[Ids], completions: list[Ids]) -> tuple[Tensor, Tensor]:
        """Each token's negative log-probability, and a mask that is 1 on the completions' tokens. Both are [B, T]."""


@dataclass
class GRPOConfig:
    epsilon: float  # how far a token's probability may move in one round, as a ratio
    per_device_train_batch_size: int  # in completions
    num_iterations: int  # optimizer steps on each round of completions
    gradient_accumulation_steps: int
    logging_steps: int
    output_dir: str
    checkpointing: bool
    checkpoint_interval: int
    prompts_to_train: int
    temperature: float
    max_completion_length: int
    num_generations: int  # completions of each prompt
    warmup_steps: int
    batch_size: int | None = None

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            warnings.warn("GRPOConfig: batch_size is ignored; set per_device_train_batch_size", stacklevel=3)
        counts = ["per_device_train_batch_size", "num_iterations", "gradient_accumulation_steps", "num_generations"]
        for name in counts + ["checkpoint_interval"] * bool(self.checkpointing):
            if getattr(self, name) < 1:
                raise ValueError(f"GRPOConfig: {name} is {getattr(self, name)}; give 1 or more")


def get_grpo_config(yaml_config: Mapping[str, Any], output_dir: str = "") -> GRPOConfig:
    """The `training_config.grpo_config` of a loaded file. There `micro_batch_size` may name the batch size."""
    if (section := yaml_config.get("training_config", {}).get("grpo_config")) is None:
        raise ValueError("get_grpo_config: training_config has no grpo_config section; add one")
    given = {"output_dir": output_dir, **section}
    if (size := given.pop("micro_batch_size", None)) and given.setdefault("per_device_train_batch_size", size) != size:
        raise ValueError("get_grpo_config: micro_batch_size and per_device_train_batch_size differ; keep the second")
    return GRPOConfig(**given)


@dataclass
class _MicroBatch:
    prompts: list[Ids]
    completions: list[Ids]
    old: Tensor  # negative log-probabilities, when the completions were made
    advantages: Tensor  # [B, 1]
    weights: Tensor  # of each token in the loss


class GRPOTrainer:
    """Trains in rounds: complete some prompts, reward each completion, and favour those that beat their prompt's mean.

    `dataset`'s rows have the text `prompt`. `reward_func` is given those that it names of `completions`, `prompts` and
    the other columns, each as a list with an entry for every completion.
    """

    def __init__(
        self,
        completer: GRPOCompleter,
        dataset: Any,
        config: GRPOConfig,
        reward_func: Callable[..., Sequence[float]],
        optimizer_dict: dict[str, Any],
        callbacks: Sequence[Any] | None = None,
        model_source: str | None = None,
    ) -> None:
        self.completer, self.dataset, self.config, self.reward_func = completer, dataset, config, reward_func
        self.optimizer_dict, self.callbacks, self.model_source = optimizer_dict, list(callbacks or ()), model_source
        self.model = completer.model
        self.step = 0

    def train(self) -> None:
        if (ranks := mpi.world().size) > 1:
            raise RuntimeError(
                f"GRPOTrainer: {ranks} MPI ranks would each train alone and write the same folder; "
                "run one process, or for separate jobs set TTML_MPI=0"
            )
        config, device = self.config, AutoContext.get_instance().get_device()
        size = config.per_device_train_batch_size * device.get_num_devices()
        if size % config.num_generations:
            raise ValueError(
                f"a micro-batch of {size} completions must be a multiple of num_generations, {config.num_generations}"
            )
        per_round = size // config.num_generations * config.gradient_accumulation_steps
        if (count := min(config.prompts_to_train, len(self.dataset))) % per_round:
            raise ValueError(
                f"{count} prompts do not make whole rounds; make prompts_to_train a multiple of {per_round}"
            )
        optimizer = create_optimizer(self.model, self.optimizer_dict)
        full_rate, self.step = optimizer.get_lr(), 0
        self._notify("on_train_begin")
        for first in range(0, count, per_round):
            started = time.perf_counter()
            batches, metrics = self._play([self.dataset[row] for row in range(first, first + per_round)], size)
            for _ in range(config.num_iterations):
                self.step += 1
                optimizer.set_lr(full_rate * min(1, self.step / max(config.warmup_steps, 1)))
                self._update(batches, optimizer)
                if config.logging_steps > 0 and self.step % config.logging_steps == 0:
                    seconds = time.perf_counter() - started
                    self._notify("on_step_end", self.step, **metrics, lr=optimizer.get_lr(), step_time_s=seconds)
                if config.checkpointing and self.step % config.checkpoint_interval == 0:
                    self._notify("on_save", self.step, str(self._save(optimizer)))
                started, metrics["generation_time_s"] = time.perf_counter(), 0.0
        self._notify("on_train_end")

    def _notify(self, hook: str, *arguments: Any, **keywords: Any) -> None:
        for callback in list(self.callbacks):
            if method := getattr(callback, hook, None):
                method(self, *arguments, **keywords)

    def _play(self, rows: list[Mapping[str, Any]], size: int) -> tuple[list[_MicroBatch], dict[str, float]]:
        """Complete and reward one round's prompts."""
        tokenizer, group = self.completer.tokenizer, self.config.num_generations
        self.model.eval()
        distinct, started = [tokenizer.encode(row["prompt"]) for row in rows], time.perf_counter()
        completions = self.completer.generate(distinct)
        seconds, prompts = time.perf_counter() - started, [each for each in distinct for _ in range(group)]
        if len(completions) != len(prompts):
            raise ValueError(f"the completer gave {len(completions)} completions, not {group} for each of {len(rows)}")
        columns = {key: [row[key] for row in rows for _ in range(group)] for key in rows[0] if key != "prompt"}
        columns["prompts"] = [tokenizer.decode(each) for each in prompts]
        columns["completions"] = [tokenizer.decode(each, skip_special_tokens=True) for each in completions]
        rewards = self._rewards(columns)
        by_prompt = rewards.reshape(-1, group)
        advantages = (by_prompt - by_prompt.mean(1, keepdims=True)).reshape(-1, 1)
        parts = [slice(first, first + size) for first in range(0, len(prompts), size)]
        batches = [self._scored(prompts[part], completions[part], advantages[part]) for part in parts]
        lengths = list(map(len, completions))
        return batches, {
            "reward_mean": float(rewards.mean()),
            "reward_std": float(rewards.std()),
            "mean_completion_len": sum(lengths) / len(lengths),
            "min_completion_len": min(lengths),
            "max_completion_len": max(lengths),
            "generation_time_s": seconds,
        }

    def _rewards(self, columns: dict[str, list[Any]]) -> Array:
        wanted = inspect.signature(self.reward_func).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        given = self.reward_func(**{key: column for key, column in columns.items() if takes_all or key in wanted})
        rewards = np.asarray(given, np.float32)
        if rewards.shape != (len(columns["completions"]),) or not np.isfinite(rewards).all():
            raise ValueError(f"reward_func gave {given!r}; give a finite number for each completion")
        return rewards

    @no_grad()
    def _scored(self, prompts: list[Ids], completions: list[Ids], advantages: Array) -> _MicroBatch:
        old, mask = self.completer.compute_nlog_probs(prompts, completions)
        mapper = None
        if old.shape[0] < len(prompts):  # the completer has given each replica a part
            rows = distributed.Sharding.from_tensor(mask)
            mapper = distributed.Sharding(rows.mesh, tuple(each and Shard(0) for each in rows.placements))
        mask = mask.detach().float()
        counts = mask.sum(1, keepdim=True).clamp(min=1) * (old.shape[0] * self.config.gradient_accumulation_steps)
        uploaded = Tensor.from_numpy(advantages, new_type=FLOAT32, mapper=mapper)
        return _MicroBatch(prompts, completions, old.detach().float(), uploaded, mask / counts)

    def _update(self, batches: list[_MicroBatch], optimizer: OptimizerBase) -> None:
        low, high = 1 - self.config.epsilon, 1 + self.config.epsilon
        self.model.train()
        optimizer.zero_grad()
        for batch in batches:
            new, _ = self.completer.compute_nlog_probs(batch.prompts, batch.completions)
            # What lies outside the mask is meaningless, and its exponential could overflow.
            ratio = flat.where(batch.weights > 0, batch.old - new.float(), 0.0).exp()
            scores = flat.minimum(ratio * batch.advantages, ratio.clamp(low, high) * batch.advantages)
            (-(scores * batch.weights).sum()).backward()
        distributed.synchronize_gradients(by_name(self.model.parameters()))
        self._notify("on_before_optimizer_step")
        optimizer.step()
        optimizer.zero_grad()

    def _save(self, optimizer: OptimizerBase) -> Path:
        """The weights in float32 under their own names, the tokenizer, and what is needed to generate alike."""
        config, tokenizer = self.config, self.completer.tokenizer
        folder = Path(config.output_dir, "checkpoints", f"grpo_step_{self.step}")
        weights = {name: to_whole(each.value) for name, each in by_name(self.model.parameters()).items()}
        write_safetensors(folder / "model.safetensors", weights, {})
        if hasattr(tokenizer, "save_pretrained"):  # one of transformers'
            tokenizer.save_pretrained(folder)
            roles = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
        else:
            tokenizer.save(folder)
            roles = getattr(tokenizer, "roles", {})
        if self.model_source and (source := Path(self.model_source, "config.json")).is_file():
            shutil.copyfile(source, folder / source.name)
        records = {
            "trainer_state": {
                "global_step": self.step,
                "learning_rate": optimizer.get_lr(),
                "model_source": self.model_source and str(self.model_source),
            },
            "generation_config": {
                "temperature": config.temperature,
                "max_new_tokens": config.max_completion_length,
                **roles,
            },
        }
        for name, record in records.items():
            (folder / f"{name}.json").write_text(json.dumps(record, indent=2), "utf-8")
        return folder
