"""`torch.nn.utils`: clipping, weight norms, packed sequences, and parameters as one vector."""

from collections.abc import Iterable

import ttml
from ttml import Tensor
from ttml.core.clipping import clip_grad_norm as _clip_named
from ttml.torch._names import lacking
from ttml.torch._sharing import assign_data
from ttml.torch.nn.utils import parametrizations as parametrizations
from ttml.torch.nn.utils import parametrize as parametrize
from ttml.torch.nn.utils import rnn as rnn
from ttml.torch.nn.utils.reparameterized import remove_spectral_norm as remove_spectral_norm
from ttml.torch.nn.utils.reparameterized import remove_weight_norm as remove_weight_norm
from ttml.torch.nn.utils.reparameterized import spectral_norm as spectral_norm
from ttml.torch.nn.utils.reparameterized import weight_norm as weight_norm

__getattr__ = lacking(__name__)

Tensors = Tensor | Iterable[Tensor]


def _listed(parameters: Tensors) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`, and return the norm that they had."""
    named = {str(number): each for number, each in enumerate(_listed(parameters))}
    return _clip_named(named, float(max_norm), float(norm_type), error_if_nonfinite)


clip_grad_norm = clip_grad_norm_


@ttml.no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    for each in _listed(parameters):
        if each.grad is not None:
            each._change_grad(ttml.clamp(each.grad, -clip_value, clip_value).value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return ttml.cat([each.reshape(-1) for each in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The parameters become views of `vec`."""
    start, values = 0, vec.detach()
    for each in parameters:
        assign_data(each, values[start : (start := start + each.numel())].view_as(each))
