"""The kinds of model that can be loaded and exported. Each is a module with the same few names."""

from typing import Any

from ttml.autograd import Tensor
from ttml.pretrained import gpt2, llama

ARCHITECTURES: dict[str, Any] = {"gpt2": gpt2, "llama": llama}  # by Hugging Face's `model_type`
TABLE, HEAD = "tok_emb.weight", "fc.weight"


def parameters_of(model: Any) -> dict[str, Tensor]:
    """By dotted name, with a tied pair under the token table's name alone, as Hugging Face stores it."""
    parameters = dict(model.named_parameters())
    if model.fc.weight.tensor is model.tok_emb.weight.tensor:
        parameters[TABLE] = parameters.pop(HEAD)
    return parameters
