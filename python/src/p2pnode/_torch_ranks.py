"""A site whose processes are the ranks of ``torch.distributed``."""

from __future__ import annotations

import atexit
import contextlib
import gc
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from ._adapters import weights_of
from ._errors import Error
from ._ranks import Ranks
from ._tensors import Bytes, Form, Model, Slot
from ._trees import ArraySlot

T = TypeVar("T")

ROLL_CALL = 30.0  # seconds

_joins: Counter[str] = Counter()


def data_parallel(model: Model) -> bool:
    """Whether PyTorch keeps the model alike at all ranks, which may else each be a trainer.

    Any wrapper in the process counts: scripts often pass the module inside, which has no way to it.
    """
    wrappers = {"DistributedDataParallel", "FullyShardedDataParallel"}
    kinds = {kind for it in set(map(type, gc.get_objects())) for kind in type.mro(it)}
    if any(kind.__name__ in wrappers for kind in kinds):
        return True
    return any(slot.sharded for slot in weights_of(model).slots.values())


def all_ranks_join(name: str) -> bool:
    """Whether every rank calls join, or a script has only some of them do it.

    The others may be in a collective of their own, so this goes through the group's store.
    """
    _joins[name] += 1
    store, key = dist.distributed_c10d._get_default_store(), f"p2pnode/{_joins[name]}/{name}"
    if store.check([key]) and store.get(key) == b"some":
        raise RuntimeError(
            f"rank {dist.get_rank()} called join over {ROLL_CALL:.0f} s after another, which has "
            "gone on by itself: pass ranks=True to have all wait, or ranks=False to keep them apart"
        )
    if store.add(key + "/here", 1) == dist.get_world_size():
        store.compare_set(key, "", "all")
    deadline = time.monotonic() + ROLL_CALL
    while not store.check([key]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(store.compare_set(key, "", "some") == b"all")


# By world. Only PyTorch holds a group, so that destroying it joins its threads: one that frees
# a tensor while the interpreter ends aborts the process.
_groups: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def _patient_group(world: object) -> weakref.ref[Any]:
    """A group of the package's own, since a wait for a slow site may outlast any time-out.

    A rank that dies closes its sockets, which ends the others' wait at once.
    """
    if world not in _groups:
        _groups[world] = weakref.ref(dist.new_group(backend="gloo", timeout=timedelta(days=365)))
        atexit.register(_destroy, _groups[world])
    return _groups[world]


def _destroy(group: weakref.ref[Any]) -> None:
    if group() is not None:
        with contextlib.suppress(ValueError):  # it went with its world
            dist.destroy_process_group(group())


class _Staged(ArraySlot):
    """A sharded tensor's values, gathered on the host."""

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot.name, slot.read())
        self._description = slot.describe()

    def describe(self) -> tuple[str, tuple[int, ...]]:
        return self._description


class TorchRanks(Ranks):
    def __init__(self) -> None:
        self.rank, self._size = dist.get_rank(), dist.get_world_size()
        self._group = _patient_group(dist.group.WORLD)

    def gather(self, call: str, value: T) -> list[T]:
        pairs: list[Any] = [None] * self._size
        dist.all_gather_object(pairs, (call, value), self._group())
        for rank, (other, _) in enumerate(pairs):
            if other != pairs[0][0]:
                raise RuntimeError(
                    f"rank 0 called {pairs[0][0]} where rank {rank} called {other}: every rank "
                    "must make the same calls"
                )
        return [value for _, value in pairs]

    def collect(self, value: T) -> list[T]:
        values: list[Any] = [None] * self._size if self.rank == 0 else []
        dist.gather_object(value, values or None, 0, self._group())
        return values

    def deal(self, values: list[T]) -> T:
        mine: list[Any] = [None]
        dist.scatter_object_list(mine, values if self.rank == 0 else None, 0, self._group())
        value: T = mine[0]
        return value

    def lead(self, action: Callable[[], T]) -> T:
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except (Error, OSError, TypeError, ValueError) as error:
                outcome[1] = error
        result, failure = outcome
        dist.broadcast_object_list(outcome, 0, self._group())
        if self.rank != 0:
            result, failure = outcome
        if failure is not None:
            raise failure
        value: T = result
        return value

    def stage(self, tensors: Mapping[str, Slot]) -> Mapping[str, Slot]:
        staged = dict(tensors)
        for name, slot in tensors.items():
            if slot.sharded:
                whole = _Staged(slot)
                if self.rank == 0:
                    staged[name] = whole
        return staged

    def spread(
        self, forms: Mapping[str, Form], take: Callable[[str], Bytes]
    ) -> Iterator[tuple[str, Bytes]]:
        for name, form in forms.items():
            data = take(name) if self.rank == 0 else np.empty(form.nbytes, np.uint8)
            if data.size:
                dist.broadcast(torch.from_numpy(data), 0, self._group())
            yield name, data
