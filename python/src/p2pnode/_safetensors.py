"""The safetensors format as a stream, one tensor at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from io import BufferedIOBase

import numpy as np

from ._errors import MismatchError
from ._tensors import Bytes, Form, Slot

_MAX_HEADER = 100_000_000  # the format's own limit


class Upload:
    """A model as a request body. Tensors on another device come to the host one by one."""

    def __init__(self, tensors: Mapping[str, Slot]) -> None:
        entries, offset = {}, 0
        for name, slot in tensors.items():
            form = slot.form
            span = [offset, offset + form.nbytes]
            entries[name] = {"dtype": form.dtype, "shape": form.shape, "data_offsets": span}
            offset += form.nbytes
        header = json.dumps(entries, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        self._head = len(header).to_bytes(8, "little") + header
        self._tensors = tensors
        self.size = len(self._head) + offset

    def __iter__(self) -> Iterator[memoryview]:
        yield memoryview(self._head)
        for slot in self._tensors.values():
            yield slot.read().data


def load(stream: BufferedIOBase, forms: Mapping[str, Form], source: str) -> dict[str, Bytes]:
    """The tensors of a stream that a model has, which must be of the model's forms."""
    tensors = read(stream, source)
    check(tensors, forms, source)
    return {name: tensors[name][1] for name in forms}


def check(
    tensors: Mapping[str, tuple[Form, Bytes]], forms: Mapping[str, Form], source: str
) -> None:
    for name, form in forms.items():
        there = tensors[name][0] if name in tensors else "missing"
        if there != form:
            raise MismatchError(f"tensor {name!r} is {form} in this model and {there} in {source}")


def read(stream: BufferedIOBase, source: str) -> dict[str, tuple[Form, Bytes]]:
    """Every tensor of a stream."""
    entries = header(stream, source).items()
    return {n: (form, read_bytes(stream, end - begin, source)) for n, (form, begin, end) in entries}


def header(stream: BufferedIOBase, source: str) -> dict[str, tuple[Form, int, int]]:
    """Each tensor's form, and where its data begins and ends, in the order of the data."""
    size = int.from_bytes(read_bytes(stream, 8, source).tobytes(), "little")
    try:
        if size > _MAX_HEADER:
            raise ValueError("it does not start with a header")
        listed = json.loads(read_bytes(stream, size, source).tobytes())
        listed.pop("__metadata__", None)
        entries, offset = {}, 0
        for name, entry in sorted(listed.items(), key=lambda item: item[1]["data_offsets"]):
            form, (begin, end) = Form(entry["dtype"], tuple(entry["shape"])), entry["data_offsets"]
            if form.dtype == "C64":
                form = Form("F32", (*form.shape, 2))
            if begin != offset or end < begin or (form.sized and end - begin != form.nbytes):
                raise ValueError(f"the offsets of {name!r} overlap or leave a gap")
            entries[name], offset = (form, begin, end), end
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is not a safetensors file that p2pnode reads: {error}"
        ) from None
    return entries


def read_bytes(stream: BufferedIOBase, size: int, source: str) -> Bytes:
    data = np.empty(size, np.uint8)
    done = 0
    while done < size:
        got = stream.readinto(data.data[done:])
        if not got:
            raise EOFError(f"{source} is cut short")
        done += got
    return data
