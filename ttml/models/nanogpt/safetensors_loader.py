"""Where a NanoGPT's parameters are in the files of Hugging Face's GPT-2."""

from ttml.models.hf_weights import Layout, Part
from ttml.models.nanogpt.config import NanoGPTConfig

PREFIX = "transformer."


def layout(config: NanoGPTConfig) -> Layout:
    width = config.n_embd
    parts = {
        "tok_emb.weight": Part(f"{PREFIX}wte.weight", (config.vocab_size, width)),
        "pos_emb.weight": Part(f"{PREFIX}wpe.weight", (config.block_size, width)),
        "fc.weight": Part("lm_head.weight", (config.vocab_size, width)),
    }
    norms = {"ln_f_": f"{PREFIX}ln_f"}
    for number in range(config.n_layer):
        ours, theirs = f"blocks.{number}", f"{PREFIX}h.{number}"
        norms |= {f"{ours}.ln1.": f"{theirs}.ln_1", f"{ours}.ln2.": f"{theirs}.ln_2"}
        for here, there, shape in (
            ("attention.qkv_linear", "attn.c_attn", (3 * width, width)),
            ("attention.out_linear", "attn.c_proj", (width, width)),
            ("mlp.fc1", "mlp.c_fc", (4 * width, width)),
            ("mlp.fc2", "mlp.c_proj", (width, 4 * width)),
        ):
            parts[f"{ours}.{here}.weight"] = Part(f"{theirs}.{there}.weight", shape, transposed=True)
            parts[f"{ours}.{here}.bias"] = Part(f"{theirs}.{there}.bias", shape[:1])
    for here, there in norms.items():
        parts |= {f"{here}gamma": Part(f"{there}.weight", (width,)), f"{here}beta": Part(f"{there}.bias", (width,))}
    return {name: [part] for name, part in parts.items()}
