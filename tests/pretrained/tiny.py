"""Tiny models in Hugging Face's format, and their forward passes in plain NumPy, straight from the stored tensors."""

import json

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from ttml import device
from ttml.autograd import Tensor

VOCABULARY, WIDTH, HEADS, GROUPS, LAYERS, CONTEXT = 301, 24, 4, 2, 2, 40
HEAD_SIZE = WIDTH // HEADS
END, BEGIN = "<|end|>", "<s>"
TEMPLATE = (
    "{% for each in messages %}<s>{{ each.role[0] }}:{{ each.content }}<|end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)

GPT2 = {
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_positions": CONTEXT,
    "n_embd": WIDTH,
    "n_head": HEADS,
    "n_layer": LAYERS,
    "layer_norm_epsilon": 1e-2,
    "activation_function": "gelu_new",
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": WIDTH,
    "intermediate_size": 50,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
    "num_hidden_layers": LAYERS,
    "rms_norm_eps": 1e-2,
    "rope_theta": 100,
    "eos_token_id": [0, 5],
}
CONFIGS = {"gpt2": GPT2, "llama": LLAMA}


def _gpt2_shapes():
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (CONTEXT, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for n in range(LAYERS):
        layers |= {
            f"h.{n}.ln_1": (WIDTH,),
            f"h.{n}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{n}.attn.c_proj": (WIDTH, WIDTH),
        }
        layers |= {
            f"h.{n}.ln_2": (WIDTH,),
            f"h.{n}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{n}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {f"transformer.{name}": shape for name, shape in shapes.items()}


def _llama_shapes():
    block = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,), "mlp.down_proj": (WIDTH, 50)}
    block |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (50, WIDTH))
    block |= dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (WIDTH, WIDTH))
    block |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (GROUPS * HEAD_SIZE, WIDTH))
    shapes = {f"model.layers.{n}.{name}.weight": shape for n in range(LAYERS) for name, shape in block.items()}
    tables = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (VOCABULARY, WIDTH))
    return shapes | tables | {"model.norm.weight": (WIDTH,)}


def random_tensors(kind):
    rng = np.random.default_rng(1)
    shapes = _gpt2_shapes() if kind == "gpt2" else _llama_shapes()
    return {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}


def write_model(folder, kind, tensors=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[kind] | changes))
    save_file(tensors or random_tensors(kind), folder / "model.safetensors")
    return folder


def write_tokenizer(folder, template=None, begins=False, **settings):
    """Byte-level BPE, as GPT-2's is, with fewer ids than the models have. `begins` has it put BEGIN before a text."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    text = ["the quick brown fox jumps over the lazy dog"] * 2
    tokenizer.train_from_iterator(text, 290, special_tokens=[END, BEGIN], show_progress=False)
    if begins:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{BEGIN} $A", special_tokens=[(BEGIN, 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def write_chat_model(folder, kind="llama", **changes):
    """One with room for conversations, and without dropout. Its weights are small enough to train."""
    tensors = {name: value / 4 + ("norm" in name) for name, value in random_tensors(kind).items()}
    if kind == "gpt2":
        tensors["transformer.wpe.weight"] = np.random.default_rng(2).normal(0, 0.1, (128, WIDTH)).astype(np.float32)
        changes |= {"n_positions": 128, **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)}
    else:
        changes |= {"max_position_embeddings": 128}
    return write_tokenizer(write_model(folder, kind, tensors, **{"eos_token_id": 0} | changes), TEMPLATE)


def chat(*turns):
    """A conversation in which the user and the assistant take turns."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]


def write_records(path, records):
    path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records), "utf-8")
    return path


def ids_tensor(rows):
    return Tensor(device.from_numpy(np.array(rows)[:, None, None], device.DataType.UINT32))


def logits_of(model, ids):
    """Ours, for ids [S]: [S, V]."""
    return model(ids_tensor([ids])).to_numpy()[0, 0]


def _heads(x):
    return x.reshape(len(x), -1, HEAD_SIZE).swapaxes(0, 1)


def _attend(q, k, v):
    k, v = (each.repeat(len(q) // len(each), axis=0) for each in (k, v))
    powers = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(HEAD_SIZE)))
    return (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(-1, WIDTH)


def _gpt2(tensors, ids):
    t = {name.removeprefix("transformer."): value.astype(np.float64) for name, value in tensors.items()}

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + GPT2["layer_norm_epsilon"])
        return unit * t[f"{name}.weight"] + t[f"{name}.bias"]

    def linear(x, name):
        return x @ t[f"{name}.weight"] + t[f"{name}.bias"]

    x = t["wte.weight"][ids] + t["wpe.weight"][: len(ids)]
    for h in (f"h.{n}" for n in range(LAYERS)):
        qkv = _heads(linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"))
        x = x + linear(_attend(*np.split(qkv, 3)), f"{h}.attn.c_proj")
        y = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + linear(y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ t["wte.weight"].T


def _llama(tensors, ids, position_step=1):
    t = {name.removeprefix("model.").removesuffix(".weight"): each.astype(np.float64) for name, each in tensors.items()}
    positions = position_step * np.arange(len(ids))
    angles = np.outer(positions, float(LLAMA["rope_theta"]) ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + LLAMA["rms_norm_eps"]) * t[name]

    def rotate(x):
        first, second = np.split(x, 2, axis=-1)
        turned = (first + 1j * second) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)

    x = t["embed_tokens"][ids]
    for h in (f"layers.{n}" for n in range(LAYERS)):
        y = norm(x, f"{h}.input_layernorm")
        q, k, v = (_heads(y @ t[f"{h}.self_attn.{letter}_proj"].T) for letter in "qkv")
        x = x + _attend(rotate(q), rotate(k), v) @ t[f"{h}.self_attn.o_proj"].T
        y = norm(x, f"{h}.post_attention_layernorm")
        gate, up = y @ t[f"{h}.mlp.gate_proj"].T, y @ t[f"{h}.mlp.up_proj"].T
        x = x + gate / (1 + np.exp(-gate)) * up @ t[f"{h}.mlp.down_proj"].T
    return norm(x, "norm") @ t["lm_head"].T


def reference_logits(kind, tensors, ids, **options):
    return (_gpt2 if kind == "gpt2" else _llama)(tensors, np.asarray(ids), **options)
