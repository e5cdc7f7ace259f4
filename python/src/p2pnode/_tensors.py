"""One view of a model's tensors, which an adapter for each library fills in."""

from __future__ import annotations

import enum
import functools
import hashlib
import math
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import Error

Model: TypeAlias = Any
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
# A complex number travels as two floats, whose means make its mean.
_COMPLEX = {"complex32": "F16", "complex64": "F32", "complex128": "F64"}


class Form(NamedTuple):
    """A tensor's safetensors dtype and its shape."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def sized(self) -> bool:
        """Whether ``nbytes`` is known. A file may have dtypes that a job cannot."""
        return self.dtype in _DTYPES.values()

    @property
    def width(self) -> int:
        return 1 if self.dtype == "BOOL" else int(self.dtype.lstrip("BFIU")) // 8

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.width

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Role(enum.Enum):
    """What a model says of one of its entries."""

    UNKNOWN = enum.auto()
    TRAINED = enum.auto()
    FROZEN = enum.auto()
    STATISTIC = enum.auto()  # a buffer that training is known to change
    BUFFER = enum.auto()
    LOSS_SETTING = enum.auto()  # such as class weights, which a site may have chosen for itself
    LOCAL = enum.auto()  # means nothing at another site
    OPAQUE = enum.auto()  # has no mean, but can be compared


class Slot(ABC):
    """The place in a model where one tensor lives."""

    name: str
    """As the user sees it, which may not be the job's name for it."""
    role = Role.UNKNOWN
    live = True
    """Whether the model is sure to see a write. If not, the write is checked."""
    sharded = False
    """Whether it is spread over ranks, which must then read it together."""
    _form: Form | None = None  # a slot serves one call, or as many as find it unchanged

    @property
    def identity(self) -> Hashable:
        """Equal for slots that are one tensor under several names."""
        return id(self)

    def span(self) -> tuple[int, int] | None:
        """The addresses between which a write lands, if another slot may lie there too."""
        return None

    @abstractmethod
    def describe(self) -> tuple[str, tuple[int, ...]]:
        """The dtype as NumPy spells it, and the shape."""

    @abstractmethod
    def read(self) -> Bytes:
        """The values, little-endian and row-major. A view where the memory is already so."""

    @abstractmethod
    def write(self, data: Bytes) -> None:
        """Take values laid out as ``read`` gives them."""

    def state(self) -> Hashable:
        """What changes if the slot no longer stands for its tensor, or None if nothing tells."""
        return None

    def pin(self) -> None:  # noqa: B027
        """Make ready for many reads and writes, between which ``state`` stays the same."""

    @property
    def averageable(self) -> bool:
        dtype, _ = self.describe()
        return dtype in _DTYPES or dtype in _COMPLEX

    @property
    def form(self) -> Form:
        if self._form is None:
            dtype, shape = self.describe()
            if (form := _form_of(dtype, shape)) is None:
                raise unsupported(self.name, f"has dtype {dtype}")
            self._form = form
        return self._form


@functools.lru_cache(maxsize=1024)
def _form_of(dtype: str, shape: tuple[int, ...]) -> Form | None:
    if dtype in _COMPLEX:
        return Form(_COMPLEX[dtype], (*shape, 2))
    return Form(_DTYPES[dtype], shape) if dtype in _DTYPES else None


class Weights:
    """A model's slots, by the names that they have in a job."""

    def __init__(self, model: Model, slots: dict[str, Slot]) -> None:
        self.model, self.slots = model, slots
        self._states: list[Hashable] | None = None

    def pin(self) -> bool:
        """Whether this view can serve later calls too, each of which first asks ``stands_for``."""
        states = [slot.state() if slot.live else None for slot in self.slots.values()]
        if None in states:
            return False
        self._states = states
        for slot in self.slots.values():
            slot.pin()
        return True

    def stands_for(self, model: Model) -> bool:
        return (
            model is self.model
            and self._has_same_tensors()
            and self._states == [slot.state() for slot in self.slots.values()]
        )

    def _has_same_tensors(self) -> bool:
        return False

    def buffers(self, names: Iterable[str]) -> list[str] | None:
        """Those of the names that are not weights, or None if the model does not say."""
        weights = (Role.TRAINED, Role.FROZEN)
        return [name for name in names if self.slots[name].role not in weights]

    def commit(self) -> Weights:
        """Pass on what was written to slots that are not live, and look at the model anew."""
        return self

    def write(self, tensors: Iterable[tuple[str, Bytes]]) -> Model:
        """Put values into the model, and return it: a new one if it cannot be changed."""
        tied = defaultdict(list)
        if self._states is None and not all(slot.live for slot in self.slots.values()):
            for name, slot in self.slots.items():
                tied[slot.identity].append(name)
        expected = {}
        for name, data in tensors:
            if (slot := self.slots[name]).live:
                slot.write(data)
                continue
            if not data.flags.owndata:  # the model may keep it
                data = data.copy()
            for twin in tied[slot.identity]:
                self.slots[twin].write(data)
                expected[twin] = digest(data)
        if not expected:
            return self.model
        after = self.commit()
        for name, want in expected.items():
            if name not in after.slots or digest(after.slots[name].read()) != want:
                raise Error(
                    f"{name!r} did not arrive in the model, which hands out a copy of it and does "
                    f"not load that back: mend its loading, or keep it out with local=[{name!r}]"
                )
        return after.model


def same_items(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))


def span_of(
    start: int, shape: Iterable[int], strides: Iterable[int], width: int
) -> tuple[int, int]:
    """``Slot.span`` for elements of ``width`` bytes, with strides in bytes."""
    low, high = start, start + width
    for size, stride in zip(shape, strides, strict=True):
        reach = (size - 1) * stride
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


def digest(data: Bytes) -> bytes:
    return hashlib.sha256(data.data).digest()


def bytes_of(array: NDArray[Any] | np.generic) -> Bytes:
    return np.ascontiguousarray(array, little_endian(array.dtype)).ravel().view(np.uint8)


def little_endian(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype


def unsupported(name: str, what: str) -> TypeError:
    return TypeError(
        f"{name!r} {what}, which cannot be averaged: convert it, or keep it out of the job "
        f"with local=[{name!r}]"
    )


def matching(every: Mapping[str, Slot], patterns: str | Iterable[str], keyword: str) -> set[str]:
    """The names that match the patterns, and those of tensors tied to them."""
    spellings = [(s, slot) for name, slot in every.items() for s in (name, slot.name)]
    tensors: set[Hashable] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        hits = [slot for spelling, slot in spellings if spelling == pattern]
        hits = hits or [slot for spelling, slot in spellings if fnmatchcase(spelling, pattern)]
        if not hits:
            # A typing error here would send the very tensors that were meant to stay.
            some = ", ".join(slot.name for slot in list(every.values())[:8])
            more = ", ..." if len(every) > 8 else ""
            raise ValueError(f"{keyword}={pattern!r} matches no tensor; the model has {some}{more}")
        tensors.update(slot.identity for slot in hits)
    return {name for name, slot in every.items() if slot.identity in tensors}


def distinct(every: Mapping[str, Slot], leave_out: set[str]) -> dict[str, Slot]:
    """Each tensor once. Tied ones go by the name that sorts first, on which all peers agree."""
    first: dict[Hashable, str] = {}
    for name in sorted(every.keys() - leave_out):
        first.setdefault(every[name].identity, name)
    return {name: every[name] for name in first.values()}
