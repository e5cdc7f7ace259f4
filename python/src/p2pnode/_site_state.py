"""A site's own state, kept in its peer's folder. Nothing here is given to the peer."""

from __future__ import annotations

import hashlib
import os
import pickle
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import Error
from ._ranks import Ranks
from ._result import Held
from ._sharing import Sharing
from ._tensors import Bytes
from ._trees import is_a

_MAGIC, _VERSION = b"p2pnode site state", 1
_ACCOUNTANTS = "accountants"


class SiteState:
    """Each round's state is saved before its update leaves, so no round is ever without one.

    If that round is then trained again, the state of the round before is restored. Accountants
    are not: the update may have been seen, so they have one file, which is always the newest.
    """

    def __init__(self, entries: MutableMapping[str, Any], ranks: Ranks) -> None:
        if not isinstance(entries, MutableMapping):
            raise TypeError('site_state= takes a dict, such as {"optimizer": optimizer}')
        self._entries, self._ranks = entries, ranks
        self._folder = Path()
        for accountants in (False, True):
            self._capture(accountants)

    def restore(self, folder: Path, number: int, local_tensors: object) -> None:
        """Take up the state that goes with a round's model."""
        self._folder = folder
        self._entries = ChainMap(self._entries, {"p2pnode.local": local_tensors})
        self._restore(self._fetch(lambda: _ACCOUNTANTS))
        saved = self._fetch(lambda: str(max((n for n in self._rounds() if n <= number), default=0)))
        self._restore(saved)
        if number and saved is None:
            warnings.warn(
                f"the job is at round {number}, and this site has no state saved for it. If it "
                "has trained before, stop, and run it with the dir= that it had then",
                RuntimeWarning,
                stacklevel=2,
            )

    def save_accountants(self) -> None:
        if state := self._capture(accountants=True):
            self._store(_ACCOUNTANTS, state)

    def save(self, number: int, held: int) -> None:
        """Save the state for round ``number``. ``held`` is the round of the site's model."""
        self.save_accountants()
        self._store(str(number), self._capture(accountants=False))
        if self._ranks.rank == 0:
            rounds = self._rounds()
            fallback = max((n for n in rounds if n <= held), default=None)
            for old in set(rounds) - {number, fallback}:
                (self._folder / str(old)).unlink()

    def _capture(self, accountants: bool) -> dict[str, Any]:
        state = {}
        for name, entry in self._entries.items():
            if _is_accountant(name, entry) != accountants:
                continue
            if hasattr(entry, "load_state_dict"):
                state[name] = entry.state_dict()
            elif _is_data(entry):
                state[name] = entry
            else:
                raise TypeError(
                    f"site_state[{name!r}] is a {type(entry).__name__}: give arrays and numbers, "
                    "or an object with state_dict and load_state_dict, such as engine.accountant"
                )
        return state

    def _restore(self, state: Mapping[str, Any] | None) -> None:
        for name, saved in (state or {}).items():
            entry: Any = self._entries.get(name)
            if not hasattr(entry, "load_state_dict"):
                self._entries[name] = saved
            # One that has lived through an earlier join may be ahead of its file.
            elif not _is_accountant(name, entry) or _steps(entry.state_dict()) <= _steps(saved):
                entry.load_state_dict(saved)

    def _rounds(self) -> list[int]:
        return [int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()]

    def _store(self, name: str, state: dict[str, Any]) -> None:
        parts = self._ranks.collect(pickle.dumps(state, 5))
        self._ranks.lead(lambda: _write(self._folder / name, parts))

    def _fetch(self, name: Callable[[], str]) -> dict[str, Any] | None:
        size, parts = len(self._ranks.gather("join", None)), list[bytes]()

        def read() -> bool:
            path = self._folder / name()
            if path.exists():
                parts.extend(_read(path))
                if len(parts) != size:
                    raise Error(
                        f"{path} was saved by {len(parts)} ranks, and this site now has {size}: "
                        "run as many as before, or delete that folder to lose the state"
                    )
            return bool(parts)

        return pickle.loads(self._ranks.deal(parts)) if self._ranks.lead(read) else None


class LocalTensors:
    """The tensors that ``local=`` names, as a part of the site's own state."""

    def __init__(self, sharing: Sharing, held: Callable[[], Held]) -> None:
        self._sharing, self._held = sharing, held

    def state_dict(self) -> dict[str, Bytes]:
        if not self._sharing.named_local:
            return {}
        slots = self._sharing.weights(self._held().model).slots
        return {name: slots[name].read().copy() for name in sorted(self._sharing.named_local)}

    def load_state_dict(self, state: Mapping[str, Bytes]) -> None:
        held, sharing = self._held(), self._sharing
        saved = [(name, data) for name, data in state.items() if name in sharing.named_local]
        model = sharing.weights(held.model).write(saved)
        held.model, held.overlooked = model, held.overlooked or model is not held.model


def _is_accountant(name: str, entry: Any) -> bool:
    return name == "accountant" or hasattr(entry, "get_epsilon")


def _steps(state: Any) -> int:
    """How many steps an accountant of Opacus has counted, or 0 for another kind."""
    try:
        return int(sum(steps for _, _, steps in state["history"]))
    except (KeyError, TypeError, ValueError):
        return 0


def _is_data(value: Any) -> bool:
    """Whether a copy can take the value's place."""
    if isinstance(value, Mapping | list | tuple | set):
        return all(map(_is_data, value.values() if isinstance(value, Mapping) else value))
    plain = isinstance(value, Number | str | bytes | np.ndarray | np.generic | None)
    return plain or is_a(value, "jax", "Array") or is_a(value, "torch", "Tensor")


def _write(path: Path, parts: list[bytes]) -> None:
    """A line with the format's version, a checksum and each rank's size; then their pickles."""
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    fields = [_VERSION, checksum.hexdigest(), *map(len, parts)]
    made = [folder for folder in (path.parent.parent, path.parent) if not folder.exists()]
    for folder in made:
        folder.mkdir(0o700)
    draft = path.with_name("draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines([_MAGIC, "".join(f" {field}" for field in fields).encode(), b"\n", *parts])
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    for entry in (path, *made) if os.name == "posix" else ():
        descriptor = os.open(entry.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read(path: Path) -> list[bytes]:
    line, _, data = path.read_bytes().partition(b"\n")
    try:
        version, checksum, *sizes = line.removeprefix(_MAGIC).decode().split()
        if int(version) > _VERSION:
            raise Error(f"{path} has format {version}, which a newer p2pnode wrote: upgrade")
        if checksum != hashlib.sha256(data).hexdigest() or sum(map(int, sizes)) != len(data):
            raise ValueError
    except ValueError:
        raise Error(
            f"{path} is damaged: put a copy back, or delete it to go on without that state"
        ) from None
    parts, begin = [], 0
    for size in map(int, sizes):
        parts.append(data[begin : begin + size])
        begin += size
    return parts
