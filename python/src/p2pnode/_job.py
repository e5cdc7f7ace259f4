"""A trainer's place in a job."""

from __future__ import annotations

import functools
import logging
import operator
import os
import sys
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from types import TracebackType
from typing import Any, SupportsFloat, SupportsIndex, TypeVar
from urllib.parse import urlencode

import numpy as np

from ._errors import Error, FinishedError, MismatchError, PeerError, WaitTimeoutError
from ._files import Arrival
from ._link import Link, Report
from ._pending import Flight, apart
from ._ranks import Ranks
from ._result import Held, Pending, Result, result_of
from ._safetensors import Upload
from ._sharing import Sharing
from ._site_state import LocalTensors, SiteState
from ._sum import Total, add_ranks, arrays, poisson_sample
from ._tensors import Bytes, Form, Model, Slot, Weights

T = TypeVar("T")

_log = logging.getLogger("p2pnode")


class Job:
    """A job that this process trains, made by ``join``. Use it from one thread at a time."""

    def __init__(
        self,
        name: str,
        ranks: Ranks,
        site_state: SiteState | None,
        after_scale: Callable[[Job], object] | None,
        warn_alone: bool,
        selects: bool,
    ) -> None:
        self._name, self._ranks, self._site_state = name, ranks, site_state
        self._after_scale, self._selects = after_scale, selects
        self._link: Link | None = None
        self._report: Report = {}
        self._resumed = self._left = False
        self._held = Held()
        self._kept: tuple[int, ...] = ()
        self._offers = self._until = 0
        self._warn_alone, self._alone = warn_alone, False
        self._sampling_rate: float | None = None
        self._pid = os.getpid()
        self._pending: Pending | None = None
        self._flight: Flight | None = None
        self._ahead = False  # whether the model has progress on top of the round's

    @property
    def model(self) -> Model:
        """The model that was loaded last: the one given, or a new one if that cannot change."""
        return self._held.take()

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
    def kept(self) -> tuple[int, ...]:
        """The rounds that this site keeps, from earlier runs too, in the order of keeping."""
        return self._kept

    @property
    def state(self) -> str:
        """``"waiting"``, ``"running"``, ``"scaling"`` or ``"finished"``, asked of the peer now."""
        self._meet("state")
        return str(self._ask(Link.status)["state"])

    def rounds(self, last: int) -> Iterator[int]:
        """Yield the number of each round still to train, up to round ``last``.

        Rounds are counted from the job's start, so a latecomer ends with the rest. With
        ``buffer=``, numbers may be skipped. With ``select=``, only the rounds in which this
        trainer trains are yielded, and the results of the others are loaded into the model that
        was last given to ``join`` or ``average``.
        """
        for number in self._rounds(last):
            yield number
            if self._pending and self.round + 1 >= last:
                self._until = last
                try:
                    self._pending.result(self._held.model)
                finally:
                    self._until = 0
            # Again, for what followed average, such as a scheduler's step.
            if self._site_state and not self._pending:
                self._site_state.save(self.round, self.round - 1)
        if self._ahead:
            self._fetch(self._held.model, {"round": str(self.round)})

    def _rounds(self, last: int) -> Generator[int, None, None]:
        while self.round < last and not self._report["finished"]:
            if self._selects and not self._await_turn():
                continue
            offers = self._offers
            # Or else a slow trainer's last update would make a round that the rest never see.
            self._until = last
            try:
                yield self.round + 1 + bool(self._pending)
            finally:
                self._until = 0
            if self._offers == offers:
                raise RuntimeError(
                    "each pass of job.rounds() must call job.average() or job.submit(); "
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
        query, weights, tensors = self._offer("average", model, samples, metrics)
        try:
            self._exchange("average", query, weights, tensors)
        except FinishedError:
            if not self._until:
                raise
            self._load_final(model)
        return self._result()

    def submit(
        self,
        model: Model,
        samples: SupportsIndex,
        metrics: Mapping[str, SupportsFloat] | None = None,
    ) -> Pending:
        """Offer a copy of the model and return at once, so that training goes on during the round.

        Take ``pending.result(model)`` before the job's next call. That loads the round's model
        with the progress made meanwhile on top. A loop over ``rounds`` ends without that progress,
        so that every site has the same model.
        """
        if self._selects:
            raise ValueError(
                "with select=, a site does not know whether it is to train until the round has "
                "ended: use average"
            )
        if self._sampling_rate:
            raise ValueError("a private job's steps cannot run during a round: use average")
        query, _, tensors = self._offer("submit", model, samples, metrics)
        staged = self._ranks.stage(tensors)
        self._held = Held(model, model)
        self._forms = {name: slot.form for name, slot in tensors.items()}

        def start(link: Link) -> None:
            self._flight = Flight(link, query, staged, self._report)

        self._ask(start)
        self._pending = Pending(self._flown, self._land)
        return self._pending

    def sum(self, values: Mapping[str, Any], *, every_site: bool = False) -> Total:
        """Add named numbers and arrays over the sites, and return the totals under those names.

        Integers are exact, and each float is the float64 nearest to the exact sum. It spends no
        round and changes no model. In a secure job, no peer sees this site's numbers.

        All sites must make the same sums after a round, in the same order. A sum waits for slow
        sites as a round does, or with ``every_site`` for all of them, however long. A call that
        was interrupted does not count, and is to be made again.
        """
        own = add_ranks(self._meet("sum", arrays(values)))
        if self._site_state:
            self._site_state.save_accountants()
        route = f"sum?every_site={bool(every_site)}"
        return self._ask(lambda link: link.sum(own, route, self._report))

    def sample(self, rows: SupportsIndex) -> np.ndarray[Any, Any]:
        """Draw the rows for one ``noisy_sum``: each index below ``rows``, at ``sampling_rate``.

        The draw is secret, and no seed repeats it. Under ``torchrun``, each rank draws from rows
        that no other rank has.
        """
        if self._sampling_rate is None:
            raise ValueError("job.sample() needs a job with epsilon= and sampling_rate=")
        return poisson_sample(operator.index(rows), self._sampling_rate)

    def noisy_sum(self, values: Mapping[str, Any], *, clip: SupportsFloat) -> Total:
        """Take one step of DP-SGD: add the sites' values with one shared noise, and account for it.

        ``values`` is the sum of one term, such as a gradient, for each row of a new ``sample``.
        Each term has a Euclidean norm of at most ``clip``, over all the values together. Call it
        for an empty sample too, and change the model by the totals alone.

        After ``MissedError``, go on to ``average``. ``SpentError`` says that no step is left.
        """
        own = add_ranks(self._meet("noisy_sum", arrays(values)))
        route = f"noisy-sum?{urlencode({'clip': repr(float(clip))})}"
        return self._ask(lambda link: link.sum(own, route, self._report))

    @property
    def privacy(self) -> Mapping[str, float] | None:
        """What a private job has spent here: ``epsilon``, ``delta``, ``noise`` and so on."""
        self._meet("privacy")
        spent: Mapping[str, float] | None = self._ask(Link.status).get("privacy")
        return spent

    def evaluate(
        self, scores: Mapping[str, SupportsFloat], samples: SupportsIndex
    ) -> dict[str, float]:
        """Return each score's mean over the sites, weighted by the samples that it was taken on.

        It counts as a ``sum``, so every site makes the same call and gets the same result. The
        job's history shows that with ``job.round``.
        """
        query = self._pool("evaluate", samples, scores)
        if self._site_state:
            self._site_state.save_accountants()
        return self._ask(lambda link: link.evaluate(query, self._report))

    def keep(self, *, only: bool = False) -> int:
        """Have the model of ``job.round`` stay on this site's disk, and return that round.

        With ``only``, the rounds that this site has kept before are let go.
        """
        self._meet("keep")
        kept = int(
            self._ask(lambda link: link.post("keep", {"only": bool(only)}, self._report))["round"]
        )
        self._kept = (*(() if only else (n for n in self._kept if n != kept)), kept)
        return kept

    def load(self, model: Model, round: SupportsIndex | None = None) -> Model:
        """Load a round that any site has kept, or one of the last two, and return the model.

        The default is the round that this site kept last. ``job.round`` stays as it is.
        """
        self._meet("load")
        if round is None:
            if not self._kept:
                raise Error("this site has kept no round: call job.keep(), or give round=")
            round = self._kept[-1]
        self._fetch(model, {"round": str(operator.index(round))})
        return self.model

    def finish(self) -> None:
        """End the job for every site, for good. Their loops over ``rounds`` end."""
        self._meet("finish")
        self._ask(lambda link: link.post("finish", {}, self._report))
        self._report = self._report | {"finished": True}

    def close(self) -> None:
        """Say goodbye once no neighbor needs the model from here, and stop a started peer."""
        if self._left or os.getpid() != self._pid:
            return
        try:
            self._meet("close")
            if self._pending:  # the others may be counting on its update
                self._ask(lambda _: self._flight and self._flight.wait())
            self._ask(Link.leave)
        finally:
            self._abandon()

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
            self._abandon()

    def _abandon(self) -> None:
        self._left = True
        if self._link:
            self._link.session.abandon()
            self._link.outbox.close()

    def _start(self, model: Model, sharing: Sharing, buffers: Collection[str]) -> None:
        self._sharing, self._buffers = sharing, frozenset(buffers)
        weights = sharing.weights(model)
        self._exchange("join", {}, weights, sharing.start(weights))
        self._resumed = self._report["resumed"]

    def _restore(self) -> None:
        self._kept = tuple(self._ask(Link.status).get("kept") or ())
        if self._site_state:
            folder = self._ask(lambda link: link.session.client.folder.absolute())
            job = self._report["manifest"]["job_id"]
            local = LocalTensors(self._sharing, lambda: self._held)
            self._site_state.restore(folder / "site-state" / job, self.round, local)

    def _offer(
        self,
        call: str,
        model: Model,
        samples: SupportsIndex,
        metrics: Mapping[str, SupportsFloat] | None,
    ) -> tuple[dict[str, str], Weights, dict[str, Slot]]:
        """Begin a call that offers an update."""
        self._check_taken()
        query = self._pool(call, samples, metrics or {})
        if self.round < self._until < sys.maxsize:
            query["until"] = str(int(self._until))
        self._offers += 1
        weights = self._sharing.weights(model)
        tensors = self._sharing.update(weights)
        if self._site_state:
            self._held = Held(model, model)
            self._site_state.save(self.round + 1, self.round)
        return query, weights, tensors

    def _flown(self, pending: Pending) -> bool:
        if pending is not self._pending:
            return True
        self._meet("done")
        return self._ask(lambda _: self._flight is None or self._flight.done())

    def _land(self, pending: Pending, model: Model) -> Result:
        if pending is not self._pending:
            raise RuntimeError("this round has failed, and has no result: offer the model again")
        self._meet("result")
        weights = self._sharing.weights(model)
        tensors = self._sharing.update(weights)
        if self._forms != (forms := {name: slot.form for name, slot in tensors.items()}):
            raise MismatchError("result was given another model than submit: give it the same")
        flight = self._flight
        try:
            report = self._ask(lambda _: flight.wait() if flight else {})
        except Error as error:
            if not isinstance(error, WaitTimeoutError):
                self._pending = self._flight = None
            if not (isinstance(error, FinishedError) and self._until):
                raise
            self._load_final(model)
            return self._result()
        self._pending = self._flight = None
        trained = {} if report["finished"] else apart(self._ranks.stage(tensors))
        arrived = flight.arrived if flight else Arrival()
        take = functools.partial(flight.take, trained, self._buffers) if flight else arrived.take
        with arrived.loading():
            self._take(report, weights, forms, take)
            self._ahead = bool(trained)
        self._tell(report)
        return self._result()

    def _result(self) -> Result:
        result = result_of(self._report, self._held)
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
        return result

    def _await_turn(self) -> bool:
        """True once this trainer is to train, or False once a newer model has been loaded."""
        self._meet("rounds")
        weights = self._sharing.weights(self._held.model)
        try:
            return not self._exchange("turn", {}, weights, self._sharing.update(weights))
        except FinishedError:
            self._load_final(self._held.model)
            return False

    def _load_final(self, model: Model) -> None:
        """Another site has finished the job, which ends a loop over its rounds here too."""
        manifest = self._fetch(model, {})["manifest"]
        outcome = {"finished": True, "included": False, "stale": False, "forked": False}
        self._report = self._report | outcome | {"manifest": manifest}

    def _fetch(self, model: Model, query: dict[str, str]) -> Report:
        weights = self._sharing.weights(model)
        forms = {name: slot.form for name, slot in self._sharing.update(weights).items()}
        arrived = Arrival()
        report = self._ask(lambda link: link.fetch(query, forms, arrived))
        with arrived.loading():
            self._held = Held(weights.write(self._ranks.spread(forms, arrived.take)), model)
            self._ahead = False
        return report

    def _exchange(
        self, step: str, query: dict[str, str], weights: Weights, tensors: Mapping[str, Slot]
    ) -> bool:
        """Take a step of the session, and say whether it loaded a model."""
        forms = {name: slot.form for name, slot in tensors.items()}
        body = Upload(self._ranks.stage(tensors)) if step != "turn" else None
        arrived = Arrival()
        # Nothing is written until all has arrived, so that a lost peer or Ctrl-C during the
        # transfer leaves the model as it was.
        report = self._ask(
            lambda link: link.exchange(step, query, body, self._report, forms, arrived)
        )
        if report is None:
            return False
        body = None  # which may hold a copy of the model
        with arrived.loading():
            self._take(report, weights, forms, arrived.take, joining=step == "join")
        self._tell(report)
        return True

    def _take(
        self,
        report: Report,
        weights: Weights,
        forms: Mapping[str, Form],
        take: Callable[[str], Bytes],
        joining: bool = False,
    ) -> None:
        joining_at = report["manifest"]["round"] if joining else None
        incoming = self._sharing.watch(weights, self._ranks.spread(forms, take), joining_at)
        self._held = Held(weights.write(incoming), weights.model)
        self._report, self._ahead = report, False

    def _tell(self, report: Report) -> None:
        self._sharing.warn_of_replaced()
        if self._after_scale is not None and report["scaled"]:
            self._after_scale(self)

    def _pool(
        self, call: str, samples: SupportsIndex, metrics: Mapping[str, SupportsFloat]
    ) -> dict[str, str]:
        """The site's samples, and the weighted mean of each metric over its ranks, as a query."""
        own = operator.index(samples), {name: float(value) for name, value in metrics.items()}
        parts = self._meet(call, own)
        counts = [n for n, _ in parts]
        query = {"samples": repr(sum(counts) if min(counts) >= 0 else min(counts))}
        for name in sorted({name for _, values in parts for name in values}):
            pairs = [(n, values[name]) for n, values in parts if name in values]
            total = sum(n for n, _ in pairs)
            mean = sum(n / total * x for n, x in pairs if n) if total else pairs[0][1]
            query[f"metric.{name}"] = repr(mean)
        return query

    def _meet(self, call: str, value: Any = None) -> list[Any]:
        """Begin a call that every rank makes, and return each rank's value."""
        if self._left:
            raise PeerError(f"this process has left job {self._name!r}: join it again")
        if self._pending and call not in ("state", "done", "result", "close"):
            raise RuntimeError(f"a round is under way: call pending.result(model) before {call}")
        return self._ranks.gather(call, value)

    def _ask(self, request: Callable[[Link], T]) -> T:
        def ask() -> T:
            assert self._link is not None
            return request(self._link)

        return self._ranks.lead(ask)

    def _check_taken(self) -> None:
        if self._held.overlooked:
            raise RuntimeError(
                "this model cannot be changed in place, and the job's weights were never taken: "
                "write params = job.model after join, and params = job.average(params, n).model"
            )
