"""A mixture of experts, balanced by a bias on the router's choices instead of by a loss (Wang et al., 2024)."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd import AutoContext, Tensor, no_grad
from ttml.device.mesh import Sharding
from ttml.device.numerics.dtypes import FLOAT32, INT32, Array
from ttml.device.ops import collectives
from ttml.device.runtime import dry
from ttml.device.tensor.layout import round_up
from ttml.models.llama.transformer import LlamaMLP
from ttml.models.transformer import check_config, check_multiple
from ttml.modules import AbstractModuleBase, Buffer, LinearLayer, ModuleList
from ttml.modules.parameter import Statistic
from ttml.ops import flat

MOST_EXPERTS = 256


def _check(config: Any) -> None:
    check_config(config, ("n_routed_experts", "n_activated_experts", "n_expert_groups"), ())
    check_multiple(config, "n_routed_experts", config.n_expert_groups, "n_expert_groups")
    experts, groups, limited = config.n_routed_experts, config.n_expert_groups, config.n_limited_groups
    for name, most in (
        ("n_routed_experts", MOST_EXPERTS),
        ("n_limited_groups", groups),
        ("n_activated_experts", limited * experts // groups),
    ):
        if not 1 <= getattr(config, name) <= most:
            raise ValueError(f"MoE: {name} is {getattr(config, name)}; it must be from 1 to {most}")
    if config.score_func not in ("sigmoid", "softmax"):
        raise ValueError(f"MoE: score_func is {config.score_func!r}; use 'sigmoid' or 'softmax'")


def _over_chips(counts: Tensor, method: str) -> Tensor:
    """The sum or the maximum over the chips that were given different tokens."""
    return Tensor(collectives.all_reduce(counts.value, Sharding.from_tensor(counts).axes, method))


class MoE(AbstractModuleBase):
    """Each token goes to a few of `experts`, and to `shared_experts`. An expert computes only its own tokens.

    `config` needs `dim`, and the fields of a `DeepSeekConfig` that are about experts.
    """

    def __init__(self, config: Any) -> None:
        _check(config)
        self.dim, self.num_experts, self.n_activated = config.dim, config.n_routed_experts, config.n_activated_experts
        self.n_groups, self.n_limited_groups = config.n_expert_groups, config.n_limited_groups
        self.score_func, self.route_scale = config.score_func, config.route_scale

        self.gate = LinearLayer(self.dim, self.num_experts, has_bias=False)
        self.experts = ModuleList(LlamaMLP(self.dim, config.moe_inter_dim) for _ in range(self.num_experts))
        shared_width = config.n_shared_experts * config.moe_inter_dim
        self.shared_experts = LlamaMLP(self.dim, shared_width) if shared_width else None
        # bfloat16 would lose the bias's small steps, and could not count past 256.
        self._expert_bias = Statistic(flat.zeros(1, 1, 1, self.num_experts, dtype=FLOAT32))
        self._token_counts = Buffer(flat.zeros(1, 1, 1, self.num_experts, dtype=INT32))

    @property
    def expert_bias(self) -> Tensor:
        return self._expert_bias.tensor

    @property
    def token_counts(self) -> Tensor:
        """How many tokens each expert has had since the bias was last updated."""
        return self._token_counts.tensor

    def compute_routing(self, x: Tensor) -> tuple[Tensor, device.Tensor, device.Tensor]:
        """Every expert's score for each token; and, raw, the biased scores and the numbers of those chosen."""
        scores = flat.sigmoid(self.gate(x)) if self.score_func == "sigmoid" else flat.softmax(self.gate(x), -1)
        with no_grad():
            biased = scores + flat.to(self.expert_bias, scores.dtype)
            if self.n_limited_groups < self.n_groups:
                biased = self._within_best_groups(biased)
            values, experts = flat.topk(biased, self.n_activated)
        return scores, values.value, experts.value

    def _within_best_groups(self, scores: Tensor) -> Tensor:
        """A group is worth the sum of its best two scores. Those of the other groups become minus infinity."""
        grouped = flat.reshape(scores, -1, self.n_groups, self.num_experts // self.n_groups)
        worth = flat.sum(flat.topk(grouped, min(2, grouped.shape[-1])).values, -1)
        best = flat.topk(worth, self.n_limited_groups).indices
        penalty = flat.scatter(flat.full_like(worth, -math.inf), -1, best, 0)
        return flat.reshape(grouped + flat.unsqueeze(penalty, -1), scores.shape)

    def forward(self, x: Tensor) -> Tensor:
        scores, _, chosen = self.compute_routing(x)
        weights = flat.gather(scores, -1, Tensor(chosen))
        if self.score_func == "sigmoid":
            weights = weights / (flat.sum(weights, -1, keepdim=True) + 1e-20)
        answers = self._answers(flat.reshape(x, -1, self.dim), flat.reshape(Tensor(chosen), -1))
        weighted = flat.reshape(answers, -1, self.n_activated, self.dim) * flat.reshape(
            weights * self.route_scale, -1, self.n_activated, 1
        )
        y = flat.reshape(flat.sum(weighted, 1), x.shape)
        return y if self.shared_experts is None else y + self.shared_experts(x)

    def _answers(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        """What expert `chosen[i]` makes of token `i // n_activated`. The tokens are sorted into a run for each."""
        arrivals = flat.cumsum(flat.one_hot(chosen, self.num_experts), 0)
        self.token_counts.set_value((self.token_counts + arrivals[-1]).value)
        lengths = self._run_lengths(arrivals[-1], tokens.shape[0])

        starts = flat.tensor(np.cumsum([0, *lengths[:-1]], dtype=np.int32))
        places = flat.reshape(flat.gather(arrivals + (starts - 1), 1, flat.unsqueeze(chosen, 1)), -1)
        asking = flat.tensor(np.arange(chosen.shape[0], dtype=np.int32) // self.n_activated)
        sources = flat.scatter(flat.zeros(sum(lengths), dtype=INT32), 0, places, asking)  # padding repeats token 0

        # An expert with no tokens still gets a gradient, of zeros, so that every rank has the same ones.
        training = AutoContext.get_instance().recording
        runs = zip(self.experts, flat.split(flat.embedding(sources, tokens), lengths), strict=True)
        return flat.embedding(places, flat.cat([expert(run) for expert, run in runs if training or run.shape[0]]))

    def _run_lengths(self, counts: Tensor, tokens: int) -> list[int]:
        """Whole tiles, with room for the busiest chip's tokens. A dry run has no values, so it shares them evenly."""
        if dry.active():
            each, more = divmod(tokens * self.n_activated, self.num_experts)
            needed = [each + (number < more) for number in range(self.num_experts)]
        else:
            needed = _over_chips(counts, "max").tolist()
        return [min(round_up(count), tokens) for count in needed]

    def read_activation_probabilities(self) -> Array:
        """The share of the counted tokens that went to each expert."""
        counts = _over_chips(self.token_counts, "sum").to_numpy().ravel()
        return np.asarray(counts * (self.n_activated / max(counts.sum(), 1)), np.float32)

    def update_expert_bias(self, coeff: float = 0.001) -> None:
        """Favour the experts that had fewer tokens than the mean, by `coeff`, and start counting again."""
        counts = flat.to(_over_chips(self.token_counts, "sum"), FLOAT32)
        step = flat.sign(flat.mean(counts) - counts) * coeff
        self.expert_bias.set_value((self.expert_bias + (step - flat.mean(step))).value)
        self.reset_token_counts()

    def reset_token_counts(self) -> None:
        self.token_counts.set_value(flat.zeros(self.token_counts.shape, dtype=INT32).value)


def update_expert_biases(layers: Iterable[MoE], coeff: float = 0.001) -> None:
    for layer in layers:
        layer.update_expert_bias(coeff)
