"""What a round gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ._link import Report
from ._tensors import Model


class Held:
    """A model as it was after loading. If that made a new one, the caller must take it."""

    def __init__(self, model: Model = None, given: Model = None) -> None:
        self.model, self.overlooked = model, model is not given

    def take(self) -> Model:
        self.overlooked = False
        return self.model


@dataclass(frozen=True)
class Result:
    """What a round gave."""

    round: int
    """The round's number. The first is 1."""
    hash: str
    """The hash of the round's model, equal on every peer."""
    samples: int
    """The contributors' samples, added up."""
    contributors: Mapping[str, int]
    """Each contributor's samples, by peer ID."""
    metrics: Mapping[str, float]
    """The sample-weighted mean of each metric that was reported."""
    included: bool
    """Whether this update counted. The model is the job's newest all the same."""
    stale: bool
    """True if this update was dropped for being older than ``max_staleness``."""
    forked: bool
    """True if this peer gave up its side of a network partition for the other's history."""
    manifest: Mapping[str, Any]
    """The round's manifest, as ``p2pnode history --json`` shows it."""

    @property
    def model(self) -> Model:
        """The model that was given, or a new one where that cannot be changed, as in JAX."""
        return self.__dict__["_held"].take()


def result_of(report: Report, held: Held) -> Result:
    manifest = report["manifest"]
    result = Result(
        round=manifest["round"],
        hash=manifest["hash"],
        samples=manifest["samples"],
        contributors={c["id"]: c["samples"] for c in manifest["contributors"]},
        metrics=manifest.get("metrics") or {},
        included=report["included"],
        stale=report["stale"],
        forked=report["forked"],
        manifest=manifest,
    )
    # It is no field, so that asdict and comparisons do not go through a whole model.
    result.__dict__["_held"] = held
    return result


class Pending:
    """A round that runs while this site trains on, made by ``Job.submit``."""

    def __init__(
        self, done: Callable[[Pending], bool], result: Callable[[Pending, Model], Result]
    ) -> None:
        self._done, self._take = done, result
        self._result: Result | None = None

    def done(self) -> bool:
        """Whether ``result`` would return without a wait."""
        return self._done(self)

    def result(self, model: Model) -> Result:
        """Wait for the round, and load its model plus what ``model`` has learned since the offer.

        After an error the model is as it was. After Ctrl-C or a time-out, call this again. Once
        it has succeeded, a further call changes nothing.
        """
        self._result = self._result or self._take(self, model)
        return self._result
