"""From a Hugging Face model to one of ours."""

from pathlib import Path
from typing import Any

import numpy as np

from ttml import device, init
from ttml.device.numerics.dtypes import BFLOAT16, DataType
from ttml.models.hf_weights import HEAD, TABLE, Layout, Weights, join, open_weights, some, stored_names
from ttml.models.transformer import BaseTransformer, WeightTyingType
from ttml.pretrained.architectures import ARCHITECTURES, Architecture, parameters_of
from ttml.pretrained.files import CONFIG, WEIGHT_FILES, locate, read_json, require, weight_files
from ttml.pretrained.tokenizer import PretrainedTokenizer, load_tokenizer


def _read_config(source: str | Path) -> tuple[Architecture, Any]:
    """The architecture, and our config for it."""
    path = locate(source, [CONFIG]) / CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{source} has no {CONFIG}: give a folder that transformers or ttml wrote a model to")
    hf = read_json(path)
    try:
        require(hf | {"model_type": str(hf.get("model_type"))}, model_type=list(ARCHITECTURES), quantization_config=[])
        architecture = ARCHITECTURES[hf["model_type"]]
        return architecture, architecture.config_from(hf)
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot load {source}: {error}") from None


def _stored_names(source: str | Path, weights: Weights, architecture: Architecture, layout: Layout) -> dict[str, str]:
    """What the files call each tensor of `layout`, once they are known to hold just those, in the right shapes."""
    shapes = {part.name: part.stored_shape for parts in layout.values() for part in parts}
    stored = stored_names(weights, layout, architecture.prefix)
    if HEAD not in layout and "lm_head.weight" in stored:
        table = stored.setdefault(layout[TABLE][0].name, head := stored.pop("lm_head.weight"))
        if not np.array_equal(weights[table], weights[head]):
            raise ValueError(f"cannot load {source}: its head differs from its table; set tie_word_embeddings to false")
    problems = [f"they lack {some(names)}"] if (names := shapes.keys() - stored.keys()) else []
    problems += [f"they also hold {some(names)}"] if (names := stored.keys() - shapes.keys()) else []
    found = {name: weights.shapes[stored[name]] for name in shapes.keys() & stored.keys()}
    misshapen = [f"{name} is {found[name]}, not {shapes[name]}" for name in found if found[name] != shapes[name]]
    if problems := problems + ([some(misshapen)] if misshapen else []):
        raise ValueError(f"cannot load {source}: its weights do not match its {CONFIG}: {'; '.join(problems)}")
    return stored


def load_model(source: str | Path, dtype: DataType = BFLOAT16) -> BaseTransformer:
    """A GPT-2, Llama, Qwen2 or Qwen3, given by its Hugging Face name or its folder, in eval mode."""
    architecture, config = _read_config(source)  # before the weights are fetched, so that a refusal is quick
    layout = architecture.layout(config)
    if config.weight_tying is WeightTyingType.Enabled:
        del layout[HEAD]
    with open_weights(weight_files(locate(source, WEIGHT_FILES))) as weights:
        stored = _stored_names(source, weights, architecture, layout)
        with init.skip():
            model: BaseTransformer = architecture.model(config).to(dtype)
        for name, tensor in parameters_of(model).items():
            values = join(layout[name], [weights[stored[part.name]] for part in layout[name]])
            if name == TABLE and (padding := tensor.shape[2] - len(values)):
                values = np.pad(values, ((0, padding), (0, 0)))
            tensor.set_value(device.from_numpy(values.reshape(tensor.shape), dtype))
    model.eval()
    return model


def load_pretrained(source: str | Path, dtype: DataType = BFLOAT16) -> tuple[BaseTransformer, PretrainedTokenizer]:
    """`load_model` and `load_tokenizer`."""
    return load_model(source, dtype), load_tokenizer(source)
