"""DeepSeek's sizes."""

from dataclasses import KW_ONLY, InitVar, dataclass

from ttml.models.recompute import RunnerType
from ttml.models.transformer import check_config

_SIZES = (
    *("vocab_size", "dim", "inter_dim", "moe_inter_dim", "n_layers", "n_heads", "max_seq_len"),
    *("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"),
)


@dataclass
class DeepSeekConfig:
    vocab_size: int = 32000
    dim: int = 512
    inter_dim: int = 1536  # the width of a dense block's MLP
    moe_inter_dim: int = 256  # and of an expert
    n_layers: int = 8
    n_dense_layers: int = 2  # the first so many have no experts
    n_heads: int = 8
    n_routed_experts: int = 8
    n_shared_experts: int = 1
    n_activated_experts: int = 2
    n_expert_groups: int = 2
    n_limited_groups: int = 1  # a token's experts come from this many groups
    score_func: str = "sigmoid"
    route_scale: float = 2.5
    q_lora_rank: int = 256  # 0 projects the queries in one step
    kv_lora_rank: int = 128
    qk_nope_head_dim: int = 64  # the part of a query or key that RoPE leaves alone
    qk_rope_head_dim: int = 32
    v_head_dim: int = 64
    max_seq_len: int = 512
    rope_theta: float = 10000.0
    runner_type: RunnerType = RunnerType.Default
    _: KW_ONLY
    moe_type: str = "sparse_ep"  # or "dense": two ways of tt-train's to compute one function, and one way here
    moe_axis_name: str | None = None  # see `SparseMoEEP`
    use_tp: InitVar[bool] = False

    def __post_init__(self, use_tp: bool) -> None:
        if use_tp:
            raise ValueError("DeepSeekConfig: ttml has no tensor-parallel DeepSeek; use data parallelism or FSDP")
        if self.moe_type not in ("dense", "sparse_ep"):
            raise ValueError(f"DeepSeekConfig: moe_type is {self.moe_type!r}; use 'dense' or 'sparse_ep'")
        check_config(self, _SIZES, ())
