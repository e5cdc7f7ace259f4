"""One view of a model's tensors, whichever library holds them."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Model: TypeAlias = "torch.nn.Module | Mapping[str, Any]"
Bytes: TypeAlias = NDArray[np.uint8]

# NumPy, ml_dtypes and PyTorch all spell their types this way.
_DTYPES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint64": "U64",
    "uint32": "U32",
    "uint16": "U16",
    "uint8": "U8",
    "bool": "BOOL",
}


@dataclass(frozen=True)
class Form:
    """A tensor's safetensors dtype and its shape."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        bits = 8 if self.dtype == "BOOL" else int(self.dtype.lstrip("BFIU"))
        return math.prod(self.shape) * bits // 8

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Slot(ABC):
    """The place in a model where one tensor lives."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for slots that are one tensor under several names."""

    @property
    @abstractmethod
    def form(self) -> Form: ...

    @property
    def trainable(self) -> bool | None:
        """Whether gradients reach it, or None where that means nothing."""
        return None

    @abstractmethod
    def read(self) -> Bytes:
        """The values, little-endian and row-major. A view where the memory is already so."""

    @abstractmethod
    def write(self, data: Bytes) -> None:
        """Take values laid out as ``read`` gives them."""


def unsupported(name: str, what: str) -> TypeError:
    return TypeError(
        f"{name!r} {what}, which cannot be averaged: convert it, or keep it out of the job "
        f"with local=[{name!r}]"
    )


def form_of(name: str, dtype: str, shape: Iterable[int]) -> Form:
    if dtype not in _DTYPES:
        raise unsupported(name, f"has dtype {dtype}")
    return Form(_DTYPES[dtype], tuple(shape))


class _ArraySlot(Slot):
    def __init__(self, owner: Mapping[str, Any], name: str) -> None:
        self._owner, self._name, self._value = owner, name, owner[name]

    @property
    def identity(self) -> Hashable:
        value = self._value
        if not self._in_place or value.size == 0:
            return self._name
        return (value.ctypes.data, value.shape, value.strides, value.dtype)

    @property
    def form(self) -> Form:
        value = self._value
        if np.ma.isMaskedArray(value) or not isinstance(value, np.ndarray | np.generic):
            raise unsupported(self._name, f"is a {type(value).__name__}, not a plain array")
        if not self._in_place and not isinstance(self._owner, MutableMapping):
            raise TypeError(f"{self._name!r} is read-only, and so is its mapping: pass a dict")
        return form_of(self._name, value.dtype.name, value.shape)

    @property
    def _in_place(self) -> bool:
        return isinstance(self._value, np.ndarray) and self._value.flags.writeable

    @property
    def _little_endian(self) -> Any:
        dtype = self._value.dtype
        return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype

    def read(self) -> Bytes:
        flat = np.ascontiguousarray(self._value, dtype=self._little_endian).reshape(-1)
        return flat.view(np.uint8)

    def write(self, data: Bytes) -> None:
        values = data.view(self._little_endian).reshape(self._value.shape)
        if self._in_place:
            np.copyto(self._value, values)
        elif isinstance(self._owner, MutableMapping):
            self._owner[self._name] = values if isinstance(self._value, np.ndarray) else values[()]


def _is_module(model: Model) -> TypeGuard[torch.nn.Module]:
    # A program that holds PyTorch objects has imported it; no other should pay for the import.
    pytorch = sys.modules.get("torch")
    return pytorch is not None and isinstance(model, pytorch.nn.Module)


def module_buffers(model: Model, tensors: Mapping[str, Slot]) -> list[str] | None:
    """The names of the tensors that are not parameters, or None if the model does not say."""
    if not _is_module(model):
        return None
    return [name for name, slot in tensors.items() if slot.trainable is None]


def slots(model: Model) -> dict[str, Slot]:
    """Every entry of a module's state, or of a mapping."""
    pytorch = sys.modules.get("torch")
    if _is_module(model):
        model = model.state_dict(keep_vars=True)
    if not isinstance(model, Mapping):
        raise TypeError(
            f"a model is a torch.nn.Module or a dict of arrays, not a {type(model).__name__}"
        )
    found: dict[str, Slot] = {}
    for name, value in model.items():
        if not isinstance(name, str) or name == "__metadata__":
            raise TypeError(f"{name!r} cannot name a tensor: use a string other than __metadata__")
        if pytorch is not None and isinstance(value, pytorch.Tensor):
            from ._torch import TorchSlot

            found[name] = TorchSlot(name, value)
        else:
            found[name] = _ArraySlot(model, name)
    return found


def matching(every: Mapping[str, Slot], patterns: str | Iterable[str], keyword: str) -> set[str]:
    """The names that match the patterns, and those of tensors tied to them."""
    names: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        hits = [pattern] if pattern in every else [n for n in every if fnmatchcase(n, pattern)]
        if not hits:
            # A typing error here would send the very tensors that were meant to stay.
            some = ", ".join(list(every)[:8]) + (", ..." if len(every) > 8 else "")
            raise ValueError(f"{keyword}={pattern!r} matches no tensor; the model has {some}")
        names.update(hits)
    tensors = {every[name].identity for name in names}
    return {name for name, slot in every.items() if slot.identity in tensors}


def distinct(every: Mapping[str, Slot], leave_out: set[str]) -> dict[str, Slot]:
    """Each tensor once. Tied ones go by the name that sorts first, on which all peers agree."""
    first: dict[Hashable, str] = {}
    for name in sorted(every.keys() - leave_out):
        first.setdefault(every[name].identity, name)
    return {name: every[name] for name in first.values()}
