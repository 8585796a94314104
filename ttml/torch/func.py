"""`torch.func`: a module called with other weights, as in meta-learning."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ttml import Tensor
from ttml.torch._names import lacking
from ttml.torch.nn import Module

__getattr__ = lacking(__name__)


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """`module(*args, **kwargs)` with the given tensors in place of its own. A tied tensor is replaced everywhere."""
    given = parameter_and_buffer_dicts
    named = {name: each for part in ([given] if isinstance(given, Mapping) else given) for name, each in part.items()}
    stand_ins = {id(module.get_parameter(name)): each for name, each in named.items()}
    with ExitStack() as restore:
        for each in module.modules():
            for name, holder in list(each._tensors.items()):
                if (stand_in := stand_ins.get(id(holder.tensor))) is None:
                    continue
                restore.callback(each._tensors.__setitem__, name, holder)
                each._tensors[name] = new_holder = holder.of(stand_in)
                if (own := vars(each).get(name)) is not None:
                    restore.callback(vars(each).__setitem__, name, own)
                    vars(each)[name] = new_holder if own is holder else stand_in
        return module(*(args if isinstance(args, tuple) else (args,)), **kwargs or {})
