"""The safetensors format as a stream, one tensor at a time."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from io import BufferedIOBase
from typing import Any

import numpy as np

from ._errors import MismatchError
from ._tensors import Bytes, Form, Slot

_MAX_HEADER = 100_000_000  # the format's own limit

Entries = dict[str, tuple[Form, int, int]]


class Upload:
    """A model as a request body. Tensors on another device come to the host one by one."""

    def __init__(self, tensors: Mapping[str, Slot]) -> None:
        forms = tuple(slot.form for slot in tensors.values())
        self._head, self._order, self.size = _lay_out(tuple(tensors), forms)
        self._tensors = tensors

    def __iter__(self) -> Iterator[memoryview]:
        yield memoryview(self._head)
        for name in self._order:
            yield self._tensors[name].read().data


@functools.lru_cache(maxsize=1)
def _lay_out(names: tuple[str, ...], forms: tuple[Form, ...]) -> tuple[bytes, list[str], int]:
    """The header, the order of the data and the file's size. Wide dtypes first align them all."""
    entries, offset = {}, 0
    for name, form in sorted(zip(names, forms, strict=True), key=lambda pair: -pair[1].width):
        span = [offset, offset + form.nbytes]
        entries[name] = {"dtype": form.dtype, "shape": form.shape, "data_offsets": span}
        offset = span[1]
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, list(entries), 8 + len(text) + offset


def check(tensors: Mapping[str, tuple[Any, ...]], forms: Mapping[str, Form], source: str) -> None:
    """Each of ``tensors`` starts with its form."""
    for name, form in forms.items():
        there = tensors[name][0] if name in tensors else "missing"
        if there != form:
            raise MismatchError(f"tensor {name!r} is {form} in this model and {there} in {source}")


def read(stream: BufferedIOBase, source: str) -> dict[str, tuple[Form, Bytes]]:
    """Every tensor of a stream."""
    entries = header(stream, source).items()
    return {n: (form, read_bytes(stream, end - begin, source)) for n, (form, begin, end) in entries}


def header(stream: BufferedIOBase, source: str) -> Entries:
    """Each tensor's form, and where its data begins and ends, in the order of the data."""
    size = int.from_bytes(read_bytes(stream, 8, source).tobytes(), "little")
    try:
        if size > _MAX_HEADER:
            raise ValueError("it does not start with a header")
        return _parse(read_bytes(stream, size, source).tobytes())
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is not a safetensors file that p2pnode reads: {error}"
        ) from None


@functools.lru_cache(maxsize=1)
def _parse(text: bytes) -> Entries:
    listed = json.loads(text)
    listed.pop("__metadata__", None)
    entries, offset = {}, 0
    for name, entry in sorted(listed.items(), key=lambda item: item[1]["data_offsets"]):
        form, (begin, end) = Form(entry["dtype"], tuple(entry["shape"])), entry["data_offsets"]
        if form.dtype == "C64":
            form = Form("F32", (*form.shape, 2))
        if begin != offset or end < begin or (form.sized and end - begin != form.nbytes):
            raise ValueError(f"the offsets of {name!r} overlap or leave a gap")
        entries[name], offset = (form, begin, end), end
    return entries


def read_bytes(stream: BufferedIOBase, size: int, source: str) -> Bytes:
    data = np.empty(size, np.uint8)
    done = stream.readinto(data.data)
    while done < size:
        got = stream.readinto(data.data[done:])
        if not got:
            raise EOFError(f"{source} is cut short")
        done += got
    return data
