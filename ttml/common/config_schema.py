"""Every key that a config may have, with the values that it takes."""

import math
from dataclasses import dataclass
from typing import Any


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
