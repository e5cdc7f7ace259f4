"""Starting weights from safetensors files, as ``save_pretrained`` writes them."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ._adapters import weights_of
from ._errors import MismatchError
from ._safetensors import header, read_bytes
from ._tensors import Bytes, Form, Model, Role, Slot, distinct, matching

_INDEX = "model.safetensors.index.json"
_F8 = {"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}


def load_checkpoint(path: Path, model: Model, local: Iterable[str]) -> Model:
    """Fill a model from a file, an index of shards, or their folder. Other tensors are skipped."""
    weights, found = weights_of(model), {}
    for file in _files(path):
        with file.open("rb") as stream:
            for name, (form, begin, end) in header(stream, os.fspath(file)).items():
                found[name] = (file, form, stream.tell() + begin, end - begin)
                if stream.tell() + end > file.stat().st_size:
                    raise EOFError(f"{file} is cut short")
    # A checkpoint holds tied tensors under any one of their names.
    spellings: dict[object, list[str]] = defaultdict(list)
    for name, slot in weights.slots.items():
        spellings[slot.identity] += [name, slot.name]
    sources = {}
    for name, slot in distinct(weights.slots, matching(weights.slots, local, "local")).items():
        if slot.role in (Role.OPAQUE, Role.LOCAL):
            continue
        source = next((found[s] for s in spellings[slot.identity] if s in found), None)
        if source is None or source[1] != _form(slot):
            there = source[1] if source else "missing"
            raise MismatchError(
                f"tensor {name!r} is {_form(slot)} in this model and {there} in {path}"
            )
        sources[name] = source

    def tensors() -> Iterator[tuple[str, Bytes]]:
        for name, (file, _, offset, size) in sources.items():
            with file.open("rb") as stream:
                stream.seek(offset)
                yield name, read_bytes(stream, size, os.fspath(file))

    return weights.write(tensors())


def _form(slot: Slot) -> Form:
    dtype, shape = slot.describe()
    return Form(_F8[dtype], shape) if dtype in _F8 else slot.form


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        path = path / (_INDEX if (path / _INDEX).exists() else "model.safetensors")
    if path.suffix.lower() != ".json":
        return [path]
    try:
        shards = set(json.loads(path.read_bytes())["weight_map"].values())
        return [path.parent / shard for shard in sorted(shards)]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not an index of shards: name their folder") from None
