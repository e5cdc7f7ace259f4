"""A trainer's place in a job."""

from __future__ import annotations

import json
import logging
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from types import TracebackType
from typing import Any, SupportsFloat, SupportsIndex
from urllib.parse import quote, urlencode

from ._errors import Error, MismatchError, PeerError
from ._progress import Progress
from ._safetensors import Upload, load
from ._session import Session
from ._sum import Sums, Total
from ._tensors import Model, Slot, distinct, slots

_log = logging.getLogger("p2pnode")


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


@dataclass(frozen=True)
class Sharing:
    """Which of a model's tensors stay out of the rounds."""

    local: set[str]
    frozen: set[str]
    untrainable: set[str]  # those that are frozen only because they needed no gradient

    def update(self, model: Model) -> dict[str, Slot]:
        every = slots(model)
        for name in sorted(self.untrainable & every.keys()):
            if every[name].trainable:
                raise MismatchError(
                    f"parameter {name!r} was frozen at the start and is now trained, so peers "
                    "would drift apart: start a new job, and name what stays fixed with frozen="
                )
        return distinct(every, self.local | self.frozen)


class Job:
    """A job that this process trains, made by ``join``. Use it from one thread at a time."""

    def __init__(
        self,
        name: str,
        session: Session,
        sharing: Sharing,
        progress: bool,
        after_scale: Callable[[Job], object] | None,
        warn_alone: bool,
    ) -> None:
        self._name, self._session, self._sharing = name, session, sharing
        self._show_progress, self._after_scale = progress, after_scale
        self._report: dict[str, Any] = {}
        self._resumed = self._selects = False
        self._model: Model = {}
        self._offers = self._until = 0
        self._sums = Sums(session)
        self._warn_alone, self._alone = warn_alone, False

    @property
    def name(self) -> str:
        """The job's name."""
        return self._name

    @property
    def round(self) -> int:
        """The round whose model was loaded last. 0 is the starting model."""
        return int(self._report["manifest"]["round"])

    @property
    def rank(self) -> int:
        """This trainer's place in the roster, from 0 to ``size - 1``."""
        return int(self._report["rank"])

    @property
    def size(self) -> int:
        """The number of trainers in the roster."""
        return int(self._report["size"])

    @property
    def resumed(self) -> bool:
        """Whether the job was past its start when this trainer joined."""
        return self._resumed

    @property
    def state(self) -> str:
        """``"waiting"``, ``"running"``, ``"scaling"`` or ``"finished"``, asked of the peer now."""
        self._check_open()
        return str(self._status()["state"])

    def rounds(self, last: int) -> Iterator[int]:
        """Yield the number of each round still to train, up to round ``last``.

        Rounds are counted from the job's start, so a latecomer ends with the rest. With
        ``buffer=``, numbers may be skipped. With ``select=``, only the rounds in which this
        trainer trains are yielded, and the results of the others are loaded into the model that
        was last given to ``join`` or ``average``.
        """
        while self.round < last and not self._report["finished"]:
            if self._selects and not self._await_turn():
                continue
            offers = self._offers
            # Or else a slow trainer's last update would make a round that the rest never see.
            self._until = last
            try:
                yield self.round + 1
            finally:
                self._until = 0
            if self._offers == offers:
                raise RuntimeError(
                    "each pass of job.rounds() must call job.average(); "
                    "to sit a round out, call it with samples=0"
                )

    def average(
        self,
        model: Model,
        samples: SupportsIndex,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> Result:
        """Offer the model as this round's update, wait, and load the result into it in place.

        ``samples`` is the update's weight, usually the number of examples that it was trained
        on; with 0 this trainer only receives. If the round fails, the model is left as it was.
        A call that was interrupted can be made again, and its update is still counted once.
        """
        self._check_open()
        query = {"samples": repr(operator.index(samples))}
        if self.round < self._until < sys.maxsize:
            query["until"] = str(int(self._until))
        for metric, value in (metrics or {}).items():
            query[f"metric.{metric}"] = repr(float(value))
        self._offers += 1
        tensors = self._sharing.update(model)
        self._exchange("average", Upload(tensors), tensors, query)
        self._model = model
        manifest = self._report["manifest"]
        result = Result(
            round=manifest["round"],
            hash=manifest["hash"],
            samples=manifest["samples"],
            contributors={c["id"]: c["samples"] for c in manifest["contributors"]},
            metrics=manifest.get("metrics") or {},
            included=self._report["included"],
            stale=self._report["stale"],
            forked=self._report["forked"],
            manifest=manifest,
        )
        self._warn_of(result)
        return result

    def sum(self, values: Mapping[str, Any], *, every_site: bool = False) -> Total:
        """Add named numbers and arrays over the sites, and return the totals under those names.

        Integers are exact, and each float is the float64 nearest to the exact sum. It spends no
        round and changes no model. In a secure job, no peer sees this site's numbers.

        All sites must make the same sums after a round, in the same order. A sum waits for slow
        sites as a round does, or with ``every_site`` for all of them, however long. A call that
        was interrupted does not count, and is to be made again.
        """
        self._check_open()
        progress = self._progress()
        try:
            return self._sums.make(values, every_site, self._holds(), progress.tick)
        finally:
            progress.clear()

    def close(self) -> None:
        """Say goodbye once no neighbor needs the model from here, and stop a started peer."""
        progress = self._progress()
        try:
            self._session.leave(progress.tick)
        finally:
            progress.clear()

    def __enter__(self) -> Job:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            self.close()
        else:
            self._session.abandon()

    def _start(self, model: Model, tensors: Mapping[str, Slot], selects: bool) -> None:
        self._model, self._selects = model, selects
        try:
            self._exchange("join", Upload(tensors), tensors, {})
        except BaseException:
            self._session.abandon()
            raise
        self._resumed = self._report["resumed"]

    def _warn_of(self, result: Result) -> None:
        was_alone, self._alone = self._alone, len(result.contributors) == 1
        if self._warn_alone and self._alone and not was_alone:
            _log.warning(
                "round %d of job %r has one contributor, so its model is that trainer's own",
                result.round,
                self._name,
            )
        if result.forked:
            warnings.warn(
                f"job {self._name!r}: the network had split, and the rounds of this side are "
                f"lost; the model is now that of the other side's round {result.round}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _await_turn(self) -> bool:
        """True once this trainer is to train, or False once a newer model has been loaded."""
        self._check_open()
        return not self._exchange("turn", None, self._sharing.update(self._model), {})

    def _exchange(
        self, step: str, body: Upload | None, into: Mapping[str, Slot], query: dict[str, str]
    ) -> bool:
        """Take a step of the session, and say whether it loaded a model."""
        path = f"{self._session.path}/{step}?{urlencode({**query, 'report': 'true'})}"
        client, progress, headers = self._session.client, self._progress(), self._holds()
        try:
            with client.request("POST", path, body, progress.tick, headers=headers) as reply:
                if reply.status == HTTPStatus.NO_CONTENT:
                    return False
                report = json.loads(reply.readline())
                load(reply, into, "the job's model")
        finally:
            progress.clear()
        self._report = report
        if self._after_scale is not None and report["scaled"]:
            self._after_scale(self)
        return True

    def _holds(self) -> dict[str, str]:
        """The peer learns from this header whether its last model was loaded, or cut short."""
        held = self._report.get("manifest")
        return {"P2pnode-Holds": f"{held['round']}:{held['hash']}"} if held else {}

    def _status(self) -> Mapping[str, Any]:
        return dict(self._session.client.json("GET", f"/v1/jobs/{quote(self._name, safe='')}"))

    def _progress(self) -> Progress:
        def status() -> Mapping[str, Any] | None:
            try:
                return self._status() if self._show_progress else None
            except Error:
                return None  # the request that is being waited for will give the reason

        return Progress(status)

    def _check_open(self) -> None:
        if not self._session.open:
            raise PeerError(f"this process has left job {self._name!r}: join it again")
