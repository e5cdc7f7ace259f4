"""What a job does with each of a model's tensors."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from ._adapters import weights_of
from ._errors import MismatchError
from ._tensors import Bytes, Model, Role, Slot, Weights, distinct, matching

Names: TypeAlias = str | Iterable[str]

BASE, EXTRA = "frozen base", "extra state"  # the agreed settings that hold hashes
_MANY = 1000  # tensors, from which a new look at each costs more than their bytes
_LOSS_SETTING = Role.LOSS_SETTING  # an enum is slow to look into
_SMALL = 4 << 20  # bytes of frozen tensors that cost next to nothing to share


class Sharing:
    """Each tensor is averaged, or else local, frozen and sent once, or compared by hash."""

    def __init__(
        self,
        model: Model,
        local: Names,
        frozen: Names | None,
        share_frozen: bool | None,
        as_given: bool = False,
    ) -> None:
        self._as_given = as_given
        self._pinned: Weights | None = None
        self._update: dict[str, Slot] | None = None  # of that
        every = self.weights(model).slots
        named = matching(every, local, "local")
        self.local = named | _having(every, Role.LOCAL)
        self.named_local = {n for n in named - _having(every, Role.LOCAL) if _writable(every[n])}
        self._opaque = _having(every, Role.OPAQUE) - self.local
        fixed, self._untrainable = set[str](), set[str]()
        if frozen is not None:
            fixed = matching(every, frozen, "frozen") - self.local - self._opaque
        else:
            trained = {slot.identity for slot in every.values() if slot.role is Role.TRAINED}
            fixed = {n for n in _having(every, Role.FROZEN) if every[n].identity not in trained}
            fixed = self._untrainable = fixed - self.local
            buffers = _having(every, Role.BUFFER) - self.local
            fixed = fixed | {name for name in buffers if not every[name].averageable}
        self.could_share = all(every[name].averageable for name in fixed)
        if share_frozen is None:
            share_frozen = self.could_share and (frozen is not None or _slight(every, fixed))
        self.frozen = fixed if share_frozen else set()
        self._compared = fixed - self.frozen
        self.hashes = {
            setting: _hash(distinct(every, every.keys() - names))
            for setting, names in ((BASE, self._compared), (EXTRA, self._opaque))
            if names
        }
        self._warned: set[str] = set()
        self._concerns: dict[str, list[str]] = {}

    def weights(self, model: Model) -> Weights:
        if self._pinned is not None and self._pinned.stands_for(model):
            return self._pinned
        self._pinned = self._update = None
        weights = weights_of(model, self._as_given)
        if len(weights.slots) >= _MANY and weights.pin():
            self._pinned = weights
        return weights

    def start(self, weights: Weights) -> dict[str, Slot]:
        """The tensors of the starting model. One that cannot be sent is refused."""
        tensors = distinct(weights.slots, self.local | self._compared | self._opaque)
        if not {name: slot.form for name, slot in tensors.items()}.keys() - self.frozen:
            raise ValueError(
                "nothing to average: the model has no tensor that is neither local nor frozen "
                "(frozen=[] averages parameters that need no gradient too)"
            )
        return tensors

    def update(self, weights: Weights) -> dict[str, Slot]:
        if weights is self._pinned and self._update is not None:
            return self._update
        every = weights.slots
        for name in sorted(self._untrainable & _having(every, Role.TRAINED)):
            raise MismatchError(
                f"parameter {name!r} was frozen at the start and is now trained, so peers "
                "would drift apart: start a new job, and name what stays fixed with frozen="
            )
        extra = distinct(every, every.keys() - self._opaque)
        if extra and _hash(extra) != self.hashes[EXTRA]:
            self._warn(
                list(extra),
                "{} changed, and is not averaged, being no tensor. If that is as intended, name "
                "it in local=",
            )
        update = distinct(every, self.local | self.frozen | self._compared | self._opaque)
        if weights is self._pinned:
            self._update = update
        return update

    def watch(
        self, weights: Weights, tensors: Iterable[tuple[str, Bytes]], joining_at: int | None
    ) -> Iterator[tuple[str, Bytes]]:
        """Pass tensors on, and warn of those whose replacement may not be expected."""
        replaced: dict[str, list[str]] = {}
        for name, data in tensors:
            slot = weights.slots[name]
            concern = self._concern(name, slot, joining_at)
            if concern and not np.array_equal(slot.read(), data):
                replaced.setdefault(concern, []).append(name)
            yield name, data
        self._concerns = replaced

    def warn_of_replaced(self) -> None:
        """Apart from ``watch``, so that a warning raised as an error leaves no write half done."""
        for concern, names in self._concerns.items():
            self._warn(names, concern)

    def _concern(self, name: str, slot: Slot, joining_at: int | None) -> str | None:
        if name in self.frozen:
            return (
                "frozen {} differed from the job's, and was replaced. To keep this site's own, "
                "name it in local=; to refuse a base that differs, pass share_frozen=False"
            )
        if slot.role is _LOSS_SETTING or (joining_at == 0 and slot.role is Role.BUFFER):
            return "{} differed from the job's, and was replaced. To keep it, name it in local="
        if joining_at is None and slot.form.dtype in ("U8", "I8") and slot.form.nbytes > 1:
            return (
                "{} took the sites' maximum, as integers do, which is wrong for packed or "
                "quantized weights. Train them as floats, or name them in frozen= or local="
            )
        return None

    def _warn(self, names: list[str], concern: str) -> None:
        if concern not in self._warned:
            self._warned.add(concern)
            more = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
            warnings.warn(concern.format(f"{names[0]!r}{more}"), RuntimeWarning, stacklevel=2)


def _having(every: Mapping[str, Slot], role: Role) -> set[str]:
    return {name for name, slot in every.items() if slot.role is role}


def _writable(slot: Slot) -> bool:
    try:
        return slot.averageable
    except TypeError:
        return False


def _slight(every: Mapping[str, Slot], names: set[str]) -> bool:
    """Whether tensors may be sent unasked. Packed bytes mean nothing without their own scales."""
    forms = [every[name].form for name in names]
    packed = any(form.dtype in ("U8", "I8") for form in forms)
    return not packed and sum(form.nbytes for form in forms) <= _SMALL


def _hash(tensors: Mapping[str, Slot]) -> str:
    """Stored jobs hold this hash, so what goes into it must never change."""
    total = hashlib.sha256()
    for name, slot in tensors.items():
        dtype, shape = slot.describe()
        data = slot.read()
        total.update(f"{len(name)} {name} {dtype} {list(shape)} {data.size}\n".encode())
        total.update(data.data)
    return total.hexdigest()[:32]
