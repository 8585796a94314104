"""The kinds of model that can be loaded and exported."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ttml.autograd import Tensor
from ttml.models import Llama, NanoGPT, Qwen3
from ttml.models.hf_config import require
from ttml.models.hf_weights import HEAD, TABLE, Layout, layout_name
from ttml.models.llama import safetensors_loader as llama_files
from ttml.models.nanogpt import safetensors_loader as gpt2_files
from ttml.models.qwen3 import safetensors_loader as qwen3_files
from ttml.pretrained import gpt2, llama
from ttml.pretrained.files import import_extra


class Architecture(NamedTuple):
    model: Any
    config_from: Callable[[Mapping[str, Any]], Any]
    config_to: Callable[[Any], dict[str, Any]]
    layout: Callable[[Any], Layout]
    prefix: str


ARCHITECTURES = {  # by Hugging Face's `model_type`
    "gpt2": Architecture(NanoGPT, gpt2.config_from, gpt2.config_to, gpt2_files.layout, gpt2_files.PREFIX),
    "llama": Architecture(Llama, llama.llama_from, llama.config_to, llama_files.layout, llama_files.PREFIX),
    "mistral": Architecture(Llama, llama.mistral_from, llama.config_to, llama_files.layout, llama_files.PREFIX),
    "qwen2": Architecture(Llama, llama.qwen2_from, llama.config_to, llama_files.layout, llama_files.PREFIX),
    "qwen3": Architecture(Qwen3, llama.qwen3_from, llama.config_to, qwen3_files.layout, qwen3_files.PREFIX),
}


def resolved(written: Mapping[str, Any]) -> tuple[Architecture, Any]:
    """The architecture of a `config.json`, and our config for it. `transformers` settles its defaults and synonyms."""
    require(
        {**written, "model_type": str(written.get("model_type"))},
        model_type=list(ARCHITECTURES),
        quantization_config=[],
    )
    auto = import_extra("transformers").AutoConfig
    try:
        hf = auto.for_model(**copy.deepcopy(written)).to_dict()  # by its type, so a repository's own code has no say
    except Exception as error:  # its validators have their own kinds
        raise ValueError(f"transformers refuses the config: {' '.join(str(error).split())}") from None
    architecture = ARCHITECTURES[hf["model_type"]]
    return architecture, architecture.config_from(hf)


def parameters_of(model: Any) -> dict[str, Tensor]:
    """By dotted name, with a tied pair under the token table's name alone, as Hugging Face stores it."""
    parameters = {layout_name(name): tensor for name, tensor in model.named_parameters()}
    if model.fc.weight.tensor is model.tok_emb.weight.tensor:
        parameters[TABLE] = parameters.pop(HEAD)
    return parameters
