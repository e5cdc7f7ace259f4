"""Named numbers, added over a job's sites."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ._adapters import slots
from ._safetensors import Upload, read
from ._session import Session

# The peer learns from this header whether its last total was read, or cut short.
_READ = "P2pnode-Sum"


class Total(dict[str, Any]):
    """What a sum gave: an ``int``, a ``float`` or a NumPy array for each name."""

    contributors: tuple[str, ...]
    """The IDs of the sites whose numbers were added."""
    included: bool
    """Whether this site is among them."""


class Sums:
    """A session's sums."""

    def __init__(self) -> None:
        self._last_read = "0"

    def evaluate(
        self, session: Session, query: str, headers: Mapping[str, str], tick: Callable[[], None]
    ) -> dict[str, float]:
        path, headers = f"{session.path}/evaluate?{query}", {**headers, _READ: self._last_read}
        with session.client.request("POST", path, None, tick, headers=headers) as reply:
            scores = {name: float(mean) for name, mean in json.load(reply)["scores"].items()}
        self._last_read = reply.headers[_READ]
        return scores

    def make(
        self,
        session: Session,
        values: Mapping[str, Any],
        route: str,
        headers: Mapping[str, str],
        tick: Callable[[], None],
    ) -> Total:
        body = Upload(slots(values))
        path = f"{session.path}/{route}&report=true"
        headers = {**headers, _READ: self._last_read}
        with session.client.request("POST", path, body, tick, headers=headers) as reply:
            report = json.loads(reply.readline())
            tensors = read(reply, "the total")
        total = Total()
        for name in values:
            form, data = tensors[name]
            array = data.view("<f8" if form.dtype == "F64" else "<i8").reshape(form.shape)
            total[name] = array if form.shape else array.item()
        total.contributors, total.included = tuple(report["contributors"]), report["included"]
        self._last_read = reply.headers[_READ]
        return total


def arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise TypeError(f"a sum takes a dict of numbers and arrays, not a {type(values).__name__}")
    for name in values:
        if not isinstance(name, str):
            raise TypeError(f"{name!r} cannot name a number: use a string")
    return {name: _array(name, value) for name, value in values.items()}


def poisson_sample(rows: int, rate: float) -> np.ndarray[Any, Any]:
    """Each number below ``rows`` with the chance ``rate``, from the system's secret source."""
    draws = np.frombuffer(os.urandom(8 * rows), dtype=np.uint64) >> np.uint64(11)
    return np.flatnonzero(draws < math.floor(rate * 2**53))


def add_ranks(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """A site's numbers, from those of its ranks."""
    if len(parts) == 1:
        return parts[0]
    shapes = [{name: array.shape for name, array in part.items()} for part in parts]
    if any(other != shapes[0] for other in shapes):
        raise ValueError("this site's ranks gave a sum different names or shapes")
    total = {}
    for name in parts[0]:
        terms = [part[name] for part in parts]
        exact = all(term.dtype.kind != "f" for term in terms)
        added: Any = sum(term.astype(object if exact else np.float64) for term in terms)
        total[name] = _array(name, np.asarray(added).tolist()).reshape(shapes[0][name])
    return total


def _array(name: str, value: Any) -> np.ndarray[Any, Any]:
    """The value with no digit lost."""
    pytorch = sys.modules.get("torch")
    if pytorch is not None and isinstance(value, pytorch.Tensor):
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy()
    if np.ma.isMaskedArray(value):
        raise TypeError(f"{name!r} is a masked array: say what its gaps count as, with filled(0)")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name!r} is not an array: {error}") from None
    # NumPy takes integers that no one type holds for floats or objects.
    if array.dtype.kind in "fO" and array.size and not hasattr(value, "dtype"):
        numbers: Iterable[Any] = np.asarray(value, dtype=object).flat
        if all(isinstance(number, Integral) for number in numbers):
            raise ValueError(f"{name!r} is beyond a signed 64-bit integer: give it as a float")
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        what = array.dtype if hasattr(value, "dtype") else type(value).__name__
        raise TypeError(f"{name!r} is of type {what}: a sum takes integers and floats of 64 bits")
    return array
