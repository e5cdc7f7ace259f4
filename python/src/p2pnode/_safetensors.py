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


def load(stream: BufferedIOBase, into: Mapping[str, Slot], source: str) -> None:
    """Fill the slots from a stream, ignoring its other tensors.

    No slot is written until all have arrived, so that a lost peer or Ctrl-C during the transfer
    leaves the model as it was.
    """
    entries = _header(stream, source)
    for name, slot in into.items():
        if entries.get(name) != slot.form:
            raise MismatchError(
                f"tensor {name!r} is {slot.form} in this model and "
                f"{entries.get(name, 'missing')} in {source}"
            )
    arrived = {}
    for name, form in entries.items():
        data = _read(stream, form.nbytes, source)
        if name in into:
            arrived[name] = data
    for name, slot in into.items():
        slot.write(arrived.pop(name))


def read(stream: BufferedIOBase, source: str) -> dict[str, tuple[Form, Bytes]]:
    """Every tensor of a stream."""
    forms = _header(stream, source)
    return {name: (form, _read(stream, form.nbytes, source)) for name, form in forms.items()}


def _header(stream: BufferedIOBase, source: str) -> dict[str, Form]:
    """The stream's tensors, in the order of their data."""
    size = int.from_bytes(_read(stream, 8, source).tobytes(), "little")
    try:
        if size > _MAX_HEADER:
            raise ValueError("it does not start with a header")
        header = json.loads(_read(stream, size, source).tobytes())
        header.pop("__metadata__", None)
        entries, offset = {}, 0
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            form = Form(entry["dtype"], tuple(entry["shape"]))
            if entry["data_offsets"] != [offset, offset + form.nbytes]:
                raise ValueError(f"the offsets of {name!r} overlap or leave a gap")
            entries[name] = form
            offset += form.nbytes
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{source} is not a safetensors file that p2pnode reads: {error}"
        ) from None
    return entries


def _read(stream: BufferedIOBase, size: int, source: str) -> Bytes:
    data = np.empty(size, np.uint8)
    done = 0
    while done < size:
        got = stream.readinto(data.data[done:])
        if not got:
            raise EOFError(f"{source} is cut short")
        done += got
    return data
