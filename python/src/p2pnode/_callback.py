"""What the frameworks' callbacks share: when a round is due, and how all sites end together."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections import ChainMap
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from typing import Any

from ._errors import Error
from ._job import Job
from ._join import join
from ._result import Pending
from ._tensors import Model

# The metric by which a site says that it has no training left. Its mean tells all sites alike
# whether any has, and stays in the job's history for one that comes back later.
_DONE = "done"


@dataclass
class Position:
    """How far a site had trained at its last round, and how many rounds it meant to train."""

    step: int = 0
    epoch: int = 0
    planned: float = 0

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


class Follower:
    """Takes a framework's training loop through a job."""

    job: Job | None = None
    """The job, from the start of training on. It is closed when training ends."""

    def __init__(
        self,
        name: str,
        *,
        every: int | None = None,
        samples: int | None = None,
        overlap: bool = False,
        **keywords: Any,
    ) -> None:
        """
        Args:
            name: The job's name.
            every: The optimizer steps in a round. The default is an epoch.
            samples: This process's weight in a round. The default is the examples that it saw.
            overlap: Whether to train on during each round but the last, as by ``Job.submit``.
            keywords: Those of ``p2pnode.join``.
        """
        super().__init__()
        inspect.signature(join).bind(name, None, **keywords)
        if every is not None and operator.index(every) < 1:
            raise ValueError(f"every={every} must be at least 1; leave it out for an epoch")
        if (keywords.get("buffer") or keywords.get("select")) and not keywords.get("rounds"):
            raise ValueError("with buffer= or select=, give rounds= too, for sites to end together")
        if overlap and keywords.get("select"):
            raise ValueError("with select=, a site must wait to learn of its turn: drop overlap=")
        self._overlap = overlap
        self._name, self._every, self._samples, self._keywords = name, every, samples, keywords

    def _begin(self, model: Model, state: dict[str, Any], steps: float, epochs: float) -> Position:
        """Join, and return where training is to go on. The counts are of the whole training."""
        self._abandon()
        planned = steps / self._every if self._every else epochs
        if math.isfinite(planned):
            planned = math.ceil(planned)
        self._position, self._planned, self._steps = Position(), planned, steps
        self._seen, self._over, self._passes = 0, False, ExitStack()
        self._pending: Pending | None = None
        own = self._keywords.get("site_state")
        state = {f"p2pnode.{k}": v for k, v in (state | {"position": self._position}).items()}
        entries = state if own is None else ChainMap(own, state)
        keywords: dict[str, Any] = self._keywords | {"site_state": entries}
        self.job = self._job = join(self._name, model, **{"ranks": True, **keywords})
        # A script that is run again with more epochs means to go on.
        same = self._position.planned in (0, planned)
        self._advance(model, self._job.round >= planned, heed_others=same)
        return self._position

    def _due(self, step: int, epoch_ends: bool) -> bool:
        since = step - self._position.step
        boundary = since >= self._every if self._every else epoch_ends
        return self._over or boundary or (since > 0 and step >= self._steps)

    def _round(self, model: Model, step: int, epoch: int, last: bool = False) -> None:
        """Average, and if that was this site's last round, wait for the job's."""
        job = self._job
        self._land(model)
        if self._over:  # the framework has trained on since the last round
            job.load(model, round=job.round)
            return
        last = last or step >= self._steps or job.round + 1 >= self._planned
        self._position.load_state_dict({"step": step, "epoch": epoch, "planned": self._planned})
        seen, self._seen = self._seen, 0
        samples = seen if self._samples is None else self._samples
        if self._overlap and samples and not last and job.round + 1 != self._keywords.get("rounds"):
            self._pending = job.submit(model, samples, {_DONE: False})
        elif self._average(model, samples, last):
            self._advance(model, last or job.round >= self._planned)

    def _land(self, model: Model) -> None:
        """Take the result of a round that has run during training."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result(model)
            self._advance(model, done=False)

    def _advance(self, model: Model, done: bool, heed_others: bool = True) -> None:
        """Return when this site is to train, or when the job has had its last round."""
        job, secure = self._job, self._keywords.get("secure")
        while not self._over:
            share = (job._report["manifest"].get("metrics") or {}).get(_DONE, 0)
            # Without the updates of the sites that are done, the rest could not hide theirs.
            enough = share > 0 if secure else share > 1 - 1e-9 and not self._keywords.get("rounds")
            if (enough and heed_others) or not self._await_turn():
                self._over = True
            elif not done:
                return
            elif secure:
                self._finish()
            else:
                heed_others = self._average(model, 0, True)

    def _await_turn(self) -> bool:
        """Begin a pass of the job's rounds. The last may have ended with no update."""
        self._passes.close()
        rounds = self._job._rounds(self._keywords.get("rounds") or sys.maxsize)
        return next(self._passes.enter_context(closing(rounds)), None) is not None

    def _average(self, model: Model, samples: int, last: bool) -> bool:
        try:
            self._job.average(model, samples, {_DONE: last})
        except Error as error:
            if error.code != "no_samples":
                raise
            self._over = True
            self._job.load(model, round=self._job.round)
        return not self._over

    def _finish(self) -> None:
        self._job.finish()
        self._over = True

    def _end(self, model: Model, step: int, epoch: int) -> None:
        """For a training that ran its course, or that another callback stopped."""
        self._land(model)
        if not self._over and step > self._position.step:
            self._round(model, step, epoch, last=True)
        self._advance(model, done=True)
        self._job.load(model, round=self._job.round)
        self._job.close()

    def _abandon(self) -> None:
        if self.job is not None:
            self.job._abandon()
