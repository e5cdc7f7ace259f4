"""Federated learning with no server, from your own training loop.

    with p2pnode.join("study", model, peers=3, bootstrap=ADDR) as job:
        for _ in job.rounds(20):
            train_one_epoch(model)
            job.average(model, samples=len(data))

The network and the arithmetic belong to the ``p2pnode`` program. This package moves tensors
between a model and that program's local HTTP API. ``join`` makes this process a trainer, and
``Device`` makes it a light client of a gateway.
"""

from importlib import import_module
from types import ModuleType

from ._device import Device
from ._errors import (
    BadUpdateError,
    Error,
    FinishedError,
    MismatchError,
    MissedError,
    PeerError,
    SpentError,
    WaitTimeoutError,
)
from ._job import Job
from ._join import join
from ._result import Pending, Result
from ._sum import Total

__all__ = [
    "BadUpdateError",
    "Device",
    "Error",
    "FinishedError",
    "Job",
    "MismatchError",
    "MissedError",
    "PeerError",
    "Pending",
    "Result",
    "SpentError",
    "Total",
    "WaitTimeoutError",
    "join",
]


def __getattr__(name: str) -> ModuleType:
    """Each callback's module imports its framework, and so is imported only when asked for."""
    if name in ("keras", "lightning", "transformers"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
