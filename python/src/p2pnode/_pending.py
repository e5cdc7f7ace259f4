"""A round that runs while its site trains on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import WaitTimeoutError
from ._files import Arrival
from ._link import Link, Report
from ._safetensors import Upload
from ._tensors import Bytes, Slot

_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": "<u2"}
_STRETCH = 1 << 16  # elements that are worked on at a time, within a core's cache
_TICK = 0.25


class _Copy(Slot):
    def __init__(self, slot: Slot) -> None:
        self.name, self._description, self._data = slot.name, slot.describe(), slot.read().copy()

    def describe(self) -> tuple[str, tuple[int, ...]]:
        return self._description

    def read(self) -> Bytes:
        return self._data

    def write(self, data: Bytes) -> None:
        self._data = data


def apart(slots: Mapping[str, Slot]) -> Mapping[str, Slot]:
    """The slots, with copies for those that would change when another is written."""
    spans = sorted((span, name) for name, slot in slots.items() if (span := slot.span()))
    shared: set[str] = set()
    reach, farthest = 0, ""
    for (low, high), name in spans:
        if low < reach:
            shared |= {name, farthest}
        if high > reach:
            reach, farthest = high, name
    return {**slots, **{name: _Copy(slots[name]) for name in shared}}


class Flight:
    """A copy of an update, and the thread that takes it through a round, at a site's first rank."""

    def __init__(
        self, link: Link, query: Mapping[str, str], tensors: Mapping[str, Slot], held: Report
    ) -> None:
        self._link, self._query, self._held = link, query, held
        self._offered = {name: _Copy(slot) for name, slot in tensors.items()}
        self.arrived = Arrival()
        self._outcome: Report | Exception | None = None
        self._thread: threading.Thread | None = None
        self._start()

    def _start(self) -> threading.Thread:
        # An executor's thread would keep a program that fails from ending.
        self._thread = threading.Thread(target=self._run, name="p2pnode round", daemon=True)
        self._thread.start()
        return self._thread

    def _run(self) -> None:
        forms = {name: slot.form for name, slot in self._offered.items()}
        try:
            body = Upload(self._offered)
            self._outcome = self._link.silent().exchange(
                "average", self._query, body, self._held, forms, self.arrived
            )
        except Exception as error:
            self._outcome = error

    def done(self) -> bool:
        return self._thread is None or not self._thread.is_alive()

    def wait(self) -> Report:
        """After a time-out this offers the same update again, which is counted once."""
        thread = self._thread or self._start()
        with self._link.waiting() as tick:
            while thread.is_alive():
                thread.join(_TICK)
                tick()
        if isinstance(self._outcome, WaitTimeoutError):
            self._thread = None
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome

    def take(self, trained: Mapping[str, Slot], buffers: Collection[str], name: str) -> Bytes:
        """A tensor of the round's model, with what training has changed in it since the offer.

        A sum of changes could make a variance negative, so buffers and integers take their
        trained values, unless those are the offered ones.
        """
        data = self.arrived.take(name)
        if (slot := trained.get(name)) is not None:
            before, after, dtype = self._offered[name].read(), slot.read(), slot.form.dtype
            if dtype in _FLOATS and name not in buffers:
                _add_change(*(it.view(_FLOATS[dtype]) for it in (data, before, after)))
            elif not np.array_equal(before, after):
                data[:] = after
        return data


def _add_change(values: NDArray[Any], before: NDArray[Any], after: NDArray[Any]) -> None:
    widen: Callable[[NDArray[Any]], NDArray[Any]] = _from_bf16 if values.dtype == "<u2" else _wide
    for at in range(0, len(values), _STRETCH):
        part = slice(at, at + _STRETCH)
        old, new = widen(before[part]), widen(after[part])
        with np.errstate(all="ignore"):  # the next round names a tensor that has diverged
            total = widen(values[part]) + np.where(old == new, 0, new - old)  # as inf - inf is NaN
            values[part] = _to_bf16(total) if widen is _from_bf16 else total


def _wide(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32) if values.itemsize == 2 else values


def _from_bf16(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy has no BF16, which is the upper half of a float32."""
    return (values.astype(np.uint32) << 16).view(np.float32)


def _to_bf16(values: NDArray[Any]) -> NDArray[Any]:
    bits = values.view(np.uint32)
    return np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
