"""Hugging Face's weight files, and how a parameter here is made of their tensors, for loading and for export."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ttml import init
from ttml.autograd import Tensor
from ttml.core.state import listed
from ttml.device.numerics.dtypes import Array
from ttml.device.ops import sharding

TABLE, HEAD = "tok_emb.weight", "fc.weight"
RESIZABLE = (TABLE, HEAD, "pos_emb.weight")
FLOATS = ("F32", "BF16", "F16", "F64")
DERIVED = re.compile(r"\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)$")  # older files store masks and frequencies


@dataclass(frozen=True)
class Part:
    """One of Hugging Face's tensors, as some of a parameter's rows."""

    name: str
    shape: tuple[int, ...]  # as we hold it: [out, in] or [out]
    transposed: bool = False  # GPT-2 keeps its weights as [in, out]
    rotated_heads: int = 0  # RoPE pairs feature i of a head with i + D/2 there, and 2i with 2i + 1 here

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.transposed else self.shape

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[0]

    def factor(self, rank: int) -> "Part":
        """The [out, rank] factor of a low-rank change to this weight."""
        return replace(self, shape=(self.shape[0], rank), transposed=False)

    def _paired_anew(self, array: Array, within_head: tuple[int, int]) -> Array:
        if not self.rotated_heads:
            return array
        return array.reshape(self.rotated_heads, *within_head, *self.shape[1:]).swapaxes(1, 2).reshape(self.shape)

    def imported(self, stored: Array) -> Array:
        return self._paired_anew(stored.T if self.transposed else stored, (2, -1))

    def exported(self, rows: Array) -> Array:
        rows = self._paired_anew(rows, (-1, 2))
        return np.ascontiguousarray(rows.T if self.transposed else rows)


Layout = dict[str, list[Part]]
"""The parts of each parameter, by its dotted name."""


def layout_name(name: str) -> str:
    """A parameter's dotted name as a `Layout` has it. CppLlama's blocks go by another."""
    return name.replace("llama_block_", "blocks.", 1)


def linear_parts(model: Any) -> Layout:
    """The parts of each linear layer's weight, by the layer's dotted name in `model`."""
    layout, found = model.hf_layout(), {}
    for name, _ in model.named_modules():
        weight = layout_name(f"{name}.weight")
        if weight in layout and len(layout[weight][0].shape) == 2 and not name.endswith("_emb"):
            found[name] = layout[weight]
    return found


def join(parts: Sequence[Part], stored: Sequence[Array]) -> Array:
    arrays = [part.imported(array) for part, array in zip(parts, stored, strict=True)]
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def split(parts: Sequence[Part], values: Array) -> dict[str, Array]:
    """The inverse of `join`. Rows past the last part, which pad a vocabulary, are left out."""
    pieces = np.split(values.reshape(-1, *parts[0].shape[1:]), np.cumsum([part.shape[0] for part in parts]))
    return {part.name: part.exported(rows) for part, rows in zip(parts, pieces, strict=False)}


class Weights:
    """The tensors of one or more open safetensors files, read one at a time."""

    def __init__(self, files: Sequence[Any]) -> None:
        self._file_of = {name: file for file in files for name in file.keys()}  # noqa: SIM118 (not a dict)
        self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name, file in self._file_of.items()}

    def __getitem__(self, name: str) -> Array:
        file = self._file_of[name]
        if (dtype := file.get_slice(name).get_dtype()) not in FLOATS:
            raise ValueError(f"{name} is stored as {dtype}: use a model that is not quantised")
        array: Array = file.get_tensor(name)
        return array


@contextmanager
def open_weights(paths: Iterable[Path]) -> Iterator[Weights]:
    import safetensors  # here, since a model that loads no file can do without its megabyte

    with ExitStack() as stack:
        files = []
        for path in paths:
            try:
                files.append(stack.enter_context(safetensors.safe_open(path, "numpy")))
            except safetensors.SafetensorError as error:
                raise ValueError(f"{path} is cut short, or is no safetensors file ({error}): fetch it again") from None
        yield Weights(files)


def stored_names(weights: Weights, layout: Layout, prefix: str) -> dict[str, str]:
    """What the files call each of their tensors, by its full name. A model saved without its head has no `prefix`."""
    known = {part.name for parts in layout.values() for part in parts}
    kept = (name for name in weights.shapes if not DERIVED.search(name))
    return {prefix + name if prefix + name in known else name: name for name in kept}


def fill_from_folder(model: Any, folder: str | Path, layout: Layout, prefix: str) -> None:
    """Give `model` the weights in a folder's safetensors files, and print the names that either side has to spare."""
    if not (paths := sorted(Path(folder).expanduser().glob("*.safetensors"))):
        raise FileNotFoundError(f"load_from_safetensors: there is no *.safetensors file in {folder}")
    tied = model.fc.weight.tensor is model.tok_emb.weight.tensor
    with open_weights(paths) as weights:
        stored = stored_names(weights, layout, prefix)
        table, head = (layout[name][0].name for name in (TABLE, HEAD))
        if lone := stored.get(table, stored.get(head)):  # a tied model's files hold only one of the two
            stored = {table: lone, head: lone} | stored
        wanted = {name: parts for name, parts in layout.items() if not (tied and name == HEAD)}
        tensors = {name: tensor for name in wanted if (tensor := _parameter(model, name)) is not None}
        found = {
            name: [_as_stored(name, part, weights.shapes[stored[part.name]]) for part in wanted[name]]
            for name in tensors
            if all(part.name in stored for part in wanted[name])
        }
        for name, parts in found.items():
            values = join(parts, [weights[stored[part.name]] for part in parts])
            shape = sharding.whole_shape(tensors[name].value)
            values = _with_rows(values, shape[-2]) if name in RESIZABLE else values
            tensors[name].set_value(sharding.from_whole(values.reshape(shape), tensors[name].value))
    if unfilled := tensors.keys() - found.keys():
        print(f"load_from_safetensors: the files have nothing for {listed(unfilled)}")
    if unused := set(stored.values()) - {stored[part.name] for parts in found.values() for part in parts}:
        print(f"load_from_safetensors: the model has no place for {listed(unused)}")


def _parameter(model: Any, name: str) -> Tensor | None:
    """By attribute, which also finds it in a block that is registered under another name."""
    for step in name.split("."):
        model = model[int(step)] if step.isdigit() else getattr(model, step)
    return None if model is None else model.tensor


def _as_stored(name: str, part: Part, shape: tuple[int, ...]) -> Part:
    """`part`, adjusted to a stored tensor that is transposed, or is a table of another length."""
    if shape == part.stored_shape:
        return part
    if name in RESIZABLE and shape[1:] == part.shape[1:]:
        return replace(part, shape=shape)
    if shape[::-1] == part.stored_shape:
        return replace(part, transposed=not part.transposed)
    raise RuntimeError(
        f"load_from_safetensors: {part.name} is {shape}, but the model's config needs {part.stored_shape}"
    )


def _with_rows(table: Array, rows: int) -> Array:
    if rows <= len(table):
        return table[:rows]
    fresh = init.normal(0, 0.02)((rows - len(table), table.shape[1])).to_numpy()
    return np.concatenate([table, fresh.astype(table.dtype)])
