"""tt-train's `llama` builder, whose sizes are named as in its YAML files."""

from dataclasses import dataclass

from ttml.autograd import Tensor
from ttml.models.llama.config import LlamaConfig
from ttml.models.llama.model import Llama
from ttml.models.recompute import RunnerType
from ttml.models.transformer import WeightTyingType
from ttml.models.yaml_sizes import config_from


@dataclass(slots=True)
class CppLlamaConfig:
    num_heads: int = 6
    num_groups: int = 3
    embedding_dim: int = 384
    intermediate_dim: int | None = None
    dropout_prob: float = 0.0
    theta: float = 10000.0
    num_blocks: int = 6
    vocab_size: int = 256
    max_sequence_length: int = 256
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Enabled
    scaling_factor: float = 0.0
    high_freq_factor: float = 4.0
    low_freq_factor: float = 1.0
    original_context_length: int = 0


class CppLlama(Llama):
    """Llama as tt-train's C++ has it: under names such as `llama/llama_block_0/mlp`, and with its logits padded."""

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__(config)
        self.create_name("llama")
        self.blocks = list(self.blocks)  # a plain list, so that each block has only the name below
        for number, block in enumerate(self.blocks):
            setattr(self, f"llama_block_{number}", block)

    def get_original_vocab_size(self) -> int:
        return int(self.config.vocab_size)

    def logits(self, hidden: Tensor) -> Tensor:
        padded: Tensor = super().logits(hidden) if self.config.use_tp else self.fc(hidden)
        return padded


def llama_config(config: CppLlamaConfig | LlamaConfig) -> LlamaConfig:
    return config if isinstance(config, LlamaConfig) else config_from(LlamaConfig, config)


def create_llama_model(config: CppLlamaConfig | LlamaConfig) -> Llama:
    return Llama(llama_config(config))


def create_cpp_llama_model(config: CppLlamaConfig) -> CppLlama:
    return CppLlama(llama_config(config))
