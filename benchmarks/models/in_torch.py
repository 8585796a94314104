"""The models as a PyTorch user would write them. Linear weights are [out, in], as ttml's are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import LAYER_NORM_EPSILON, LORA_ALPHA, RMS_EPSILON, ROPE_THETA, Transformer


def split_heads(x: Tensor, head_size: int) -> Tensor:
    return x.unflatten(-1, (-1, head_size)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def linears(bias: bool, **sizes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict({name: nn.Linear(*size, bias) for name, size in sizes.items()})


class LayerNorm(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(size.width))
        self.beta = nn.Parameter(torch.zeros(size.width)) if size.norm_shifts else None

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.gamma.shape, self.gamma, self.beta, LAYER_NORM_EPSILON)


class LoraLinear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__(inputs, outputs)
        self.lora_A = nn.Parameter(torch.randn(rank, inputs) * 0.02)
        self.lora_B = nn.Parameter(torch.zeros(outputs, rank))
        self.scale = LORA_ALPHA / rank

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + F.linear(F.linear(x, self.lora_A), self.lora_B) * self.scale


class Attention(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        width, rank, bias = size.width, size.lora_rank, size.linear_biases
        self.head_size = size.head_size
        self.qkv_linear = LoraLinear(width, 3 * width, rank) if rank else nn.Linear(width, 3 * width, bias)
        self.out_linear = LoraLinear(width, width, rank) if rank else nn.Linear(width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(part, self.head_size) for part in self.qkv_linear(x).chunk(3, dim=-1))
        return self.out_linear(join_heads(F.scaled_dot_product_attention(q, k, v, is_causal=True)))


class GPTBlock(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.ln1, self.ln2 = LayerNorm(size), LayerNorm(size)
        self.attention = Attention(size)
        width, wide = size.width, 4 * size.width
        self.mlp = linears(size.linear_biases, fc1=(width, wide), fc2=(wide, width))
        self.gelu = nn.GELU("tanh" if size.tanh_gelu else "none")
        self.dropout = nn.Dropout(size.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.dropout(self.attention(self.ln1(x)))
        return x + self.dropout(self.mlp.fc2(self.gelu(self.mlp.fc1(self.ln2(x)))))


class GPT(nn.Module):
    """ttml's NanoGPT with a tied embedding: ids [B, S] give logits [B, S, V]."""

    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.fc = nn.Linear(size.width, size.vocabulary, bias=False)
        self.pos_emb = nn.Embedding(size.context, size.width)
        self.dropout = nn.Dropout(size.dropout)
        self.blocks = nn.Sequential(*[GPTBlock(size) for _ in range(size.blocks)])
        self.ln_f_gamma = nn.Parameter(torch.ones(size.width))
        self.ln_f_beta = nn.Parameter(torch.zeros(size.width)) if size.norm_shifts else None
        for name, parameter in self.named_parameters():
            parameter.requires_grad = not size.lora_rank or "lora_" in name

    def forward(self, ids: Tensor) -> Tensor:
        x = self.blocks(self.dropout(F.embedding(ids, self.fc.weight) + self.pos_emb.weight[: ids.shape[1]]))
        return self.fc(F.layer_norm(x, x.shape[-1:], self.ln_f_gamma, self.ln_f_beta, LAYER_NORM_EPSILON))


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.gamma.shape, self.gamma, RMS_EPSILON)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack((even * cos - odd * sin, odd * cos + even * sin), dim=-1).flatten(-2).type_as(x)


class LlamaBlock(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        width, wide, shared = size.width, size.swiglu_width, 2 * size.groups * size.head_size
        self.head_size = size.head_size
        self.attention_norm, self.mlp_norm = RMSNorm(width), RMSNorm(width)
        self.attention = linears(False, q_linear=(width, width), kv_linear=(width, shared), out_linear=(width, width))
        self.mlp = linears(False, w1=(width, wide), w3=(width, wide), w2=(wide, width))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q = split_heads(self.attention.q_linear(h), self.head_size)
        k, v = split_heads(self.attention.kv_linear(h), self.head_size).chunk(2, dim=1)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.attention.out_linear(join_heads(attended))
        h = self.mlp_norm(x)
        return x + self.mlp.w2(F.silu(self.mlp.w1(h)) * self.mlp.w3(h))


class Llama(nn.Module):
    def __init__(self, size: Transformer) -> None:
        super().__init__()
        self.fc = nn.Linear(size.width, size.vocabulary, bias=False)
        self.blocks = nn.ModuleList(LlamaBlock(size) for _ in range(size.blocks))
        self.ln_fc = RMSNorm(size.width)
        frequencies = ROPE_THETA ** -(torch.arange(0, size.head_size, 2) / size.head_size)
        angles = torch.outer(torch.arange(size.context), frequencies)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, ids: Tensor) -> Tensor:
        x = F.embedding(ids, self.fc.weight)
        for block in self.blocks:
            x = block(x, self.cos, self.sin)
        return self.fc(self.ln_fc(x))


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer_0, self.layer_1, self.layer_2 = nn.Linear(784, 256), nn.Linear(256, 128), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer_2(F.relu(self.layer_1(F.relu(self.layer_0(x)))))


class CNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
        self.fc1, self.fc2 = nn.Linear(32 * 7 * 7, 128), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(F.max_pool2d(self.conv1(x), 2))
        x = F.relu(F.max_pool2d(self.conv2(x), 2))
        return self.fc2(F.relu(self.fc1(x.flatten(1))))
