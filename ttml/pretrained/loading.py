"""From a Hugging Face model to one of ours."""

from pathlib import Path
from typing import Any

import numpy as np

from ttml import device, init
from ttml.core.state import listed
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, DataType
from ttml.models.hf_weights import HEAD, TABLE, Layout, Weights, join, open_weights, stored_names
from ttml.models.transformer import BaseTransformer, WeightTyingType
from ttml.pretrained.adapters import adapter_config, with_adapter
from ttml.pretrained.architectures import Architecture, parameters_of, resolved
from ttml.pretrained.export import ADAPTER_CONFIG, MARK
from ttml.pretrained.files import CONFIG, Repository, read_json
from ttml.pretrained.tokenizer import FILES, VOCABULARIES, PretrainedTokenizer, tokenizer_in


def _base_of(repository: Repository) -> Repository | None:
    """The model under an adapter, or None if `repository` is a whole model."""
    folder = repository.fetch(CONFIG, ADAPTER_CONFIG)
    if not (folder / ADAPTER_CONFIG).is_file():
        return None
    config = adapter_config(repository)
    if repository.is_folder_with_weights:  # transformers too puts the adapter on the model beside it
        return repository
    if not config.get("base_model_name_or_path"):
        raise ValueError(f"{repository} is an adapter that names no base model: load that, and call load_adapter")
    return Repository(str(config["base_model_name_or_path"]), config.get("revision"))


def is_adapter(source: str | Path, revision: str | None = None) -> bool:
    return _base_of(Repository(source, revision)) is not None


def _stored_names(source: Repository, weights: Weights, architecture: Architecture, layout: Layout) -> dict[str, str]:
    """What the files call each tensor of `layout`, once they are known to hold just those, in the right shapes."""
    shapes = {part.name: part.stored_shape for parts in layout.values() for part in parts}
    stored = stored_names(weights, layout, architecture.prefix)
    if HEAD not in layout and "lm_head.weight" in stored:
        table = stored.setdefault(layout[TABLE][0].name, head := stored.pop("lm_head.weight"))
        if not np.array_equal(weights[table], weights[head]):
            raise ValueError(f"cannot load {source}: its head differs from its table; set tie_word_embeddings to false")
    problems = [f"they lack {listed(names)}"] if (names := shapes.keys() - stored.keys()) else []
    problems += [f"they also hold {listed(names)}"] if (names := stored.keys() - shapes.keys()) else []
    found = {name: weights.shapes[stored[name]] for name in shapes.keys() & stored.keys()}
    misshapen = [f"{name} is {found[name]}, not {shapes[name]}" for name in found if found[name] != shapes[name]]
    if problems := problems + ([listed(misshapen)] if misshapen else []):
        raise ValueError(f"cannot load {source}: its weights do not match its {CONFIG}: {'; '.join(problems)}")
    return stored


def _whole_model(source: Repository, dtype: DataType | None) -> BaseTransformer:
    path = source.fetch(CONFIG) / CONFIG
    if not path.is_file():
        raise FileNotFoundError(f"{source} has no {CONFIG}: give a folder that transformers or ttml wrote a model to")
    written = read_json(path)
    try:
        architecture, config = resolved(written)  # before the weights are fetched, so that a refusal is quick
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot load {source}: {error}") from None
    dtype = dtype or (FLOAT32 if written.get(MARK) and written.get("dtype") == "float32" else BFLOAT16)
    layout = architecture.layout(config)
    if config.weight_tying is WeightTyingType.Enabled:
        del layout[HEAD]
    with open_weights(source.weight_files()) as weights:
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


def _model_in(repository: Repository, base: Repository | None, dtype: DataType | None) -> Any:
    return with_adapter(_whole_model(base, dtype), repository) if base else _whole_model(repository, dtype)


def load_model(source: str | Path, dtype: DataType | None = None, revision: str | None = None) -> Any:
    """A GPT-2, Llama, Mistral, Qwen2 or Qwen3, given by its Hugging Face name or its folder, in eval mode.

    One of peft's adapters gives a `LoraModel` around the model that it names. The weights are bfloat16 by default,
    but an export in float32 stays so, since bfloat16 would round much of its tuning away.
    """
    repository = Repository(source, revision)
    return _model_in(repository, _base_of(repository), dtype)


def load_pretrained(
    source: str | Path, dtype: DataType | None = None, revision: str | None = None
) -> tuple[Any, PretrainedTokenizer]:
    """`load_model`, and the tokenizer. An adapter that has none of its own takes its base model's."""
    repository = Repository(source, revision)
    base = _base_of(repository)
    model = _model_in(repository, base, dtype)
    if base and not any((repository.fetch(*FILES) / name).is_file() for name in VOCABULARIES):
        return model, tokenizer_in(base)
    return model, tokenizer_in(repository)
