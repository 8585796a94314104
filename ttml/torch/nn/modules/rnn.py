"""Recurrent layers and cells."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch.nn import init
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.modules.utils import new_parameter
from ttml.torch.nn.utils.rnn import PackedSequence, _packed_like, _padded

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _elman_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"RNN: nonlinearity is {nonlinearity!r}; give 'tanh' or 'relu'")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    mode: str
    hidden_size: int

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for each in self.parameters():
            init.uniform_(each, -bound, bound)

    def _first_states(self, hx: Any, like: Tensor, leading: tuple[int, ...], batched: bool, output: int) -> Any:
        """One Tensor, or an LSTM's two, with the batch axis that `leading` ends in."""
        if hx is None:
            sizes = (output, self.hidden_size)[: 1 + (self.mode == "LSTM")]
            states = [ttml.zeros(*leading, size, dtype=like.dtype) for size in sizes]
        elif isinstance(hx, Tensor) == (self.mode == "LSTM"):
            raise TypeError(f"{type(self).__name__}: an LSTM's state is a pair (h, c), and any other's is one Tensor")
        else:
            states = [each if batched else each.unsqueeze(-2) for each in ([hx] if isinstance(hx, Tensor) else hx)]
        return states if self.mode == "LSTM" else states[0]


class RNNBase(_Recurrent):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if min(hidden_size, num_layers) < 1 or not 0 <= dropout <= 1:
            raise ValueError(
                f"{mode}: hidden_size {hidden_size} and num_layers {num_layers} must be 1 or more, "
                f"and dropout {dropout} from 0 to 1"
            )
        if proj_size and not (mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(f"{mode}: proj_size is {proj_size}; only an LSTM has one, less than its hidden_size")
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        rows, output, suffixes = _GATES[mode] * hidden_size, proj_size or hidden_size, ("", "_reverse")
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            features = output * (1 + bool(bidirectional)) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, features), "weight_hh": (rows, output)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in suffixes[: 1 + bool(bidirectional)]:
                self._all_weights.append([f"{name}_l{layer}{suffix}" for name in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    setattr(self, name, new_parameter(shape, device, dtype))
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Nothing to do: only cuDNN wants the weights in one block."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            (x, lengths), batch_first, batched = _padded(input), False, True
        else:
            lengths, batched = None, input.ndim != 2
            x, batch_first = (input, self.batch_first) if batched else (input.unsqueeze(1), False)
        if x.ndim != 3:
            raise ValueError(f"{self.mode}: the input has shape {x.shape}; it must have rank 2 or 3")
        leading = len(self._all_weights), x.shape[not batch_first]
        hx = self._first_states(hx, x, leading, batched, self.proj_size or self.hidden_size)
        params = [each for weights in self.all_weights for each in weights]
        options = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional, batch_first
        results = getattr(ttml, self.mode.lower())(x, hx, params, *options, lengths=lengths)
        output, *states = results if batched else (each.squeeze(1) for each in results)
        output = _packed_like(output, input) if isinstance(input, PackedSequence) else output
        return output, tuple(states) if self.mode == "LSTM" else states[0]


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_elman_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = _GATES[self.mode] * hidden_size
        self.weight_ih, self.weight_hh = (new_parameter((rows, n), device, dtype) for n in (input_size, hidden_size))
        self.bias_ih, self.bias_hh = (new_parameter((rows,), device, dtype) if bias else None for _ in range(2))
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        batched = input.ndim != 1
        x = input if batched else input[None]
        hx = self._first_states(hx, x, x.shape[:1], batched, self.hidden_size)
        new = getattr(ttml, f"{self.mode.lower()}_cell")(
            x, hx, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return new if batched else (new[0][0], new[1][0]) if self.mode == "LSTM" else new[0]


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode, self.nonlinearity = _elman_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    mode = "LSTM"


class GRUCell(RNNCellBase):
    mode = "GRU"
