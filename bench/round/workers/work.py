"""What the Python workers share: the launcher's line protocol, the training and its check."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]
MARKS = 256


class Work:
    """One worker's part in a run. It trains and checks as the Go worker does."""

    def __init__(self) -> None:
        work = json.loads(os.environ["BENCH_WORK"])
        self.rank: int = work["rank"]
        self.peers: int = work["peers"]
        self.values: int = work["values"]
        self.rounds: int = work["rounds"]
        self.dir = Path(work["dir"])
        self.dense: bool = work["dense"]
        # Trained values are multiples of unit. Each peer and round may add tolerance of error.
        self.unit, self.tolerance = 1.0, 1e-6
        self.samples = 1 + self.rank
        self.total_samples = sum(range(1, self.peers + 1))
        self._marks = slice(None, None, 1 + self.values // MARKS)
        # Whatever a library prints goes to standard error, and stays out of the protocol.
        self._lines = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def say(self, **fields: object) -> None:
        print(json.dumps(fields), file=self._lines, flush=True)

    def meet(self, addr: str, version: str = "") -> list[str]:
        """Give this worker's address, and return everyone's."""
        self.say(addr=addr, version=version)
        addrs: list[str] = json.loads(sys.stdin.readline())
        return addrs

    def model(self) -> Values:
        return np.ones(self.values, np.float32)

    def train(self, values: Values, number: int) -> None:
        """Change a few values spread over all the shards, at no cost worth timing."""
        if self.dense:
            values[:] = self._dense(self.rank)
        else:
            values[self._marks] = self.samples * number * self.unit

    def report(self, values: Values, number: int, digest: str = "", sent: int = 0) -> None:
        """End a round, if the trained values are the weighted mean of all the workers'."""
        if self.dense:
            self.say(round=number, deviation=None if self.rank else self._deviation(values))
            return
        self._check(values[self._marks], self._mean(number), number)
        self.say(round=number, hash=digest, sent=sent)

    def finish(self, values: Values) -> None:
        """Wait until the timing is over, then check every value of the last round."""
        sys.stdin.read()
        if self.dense:
            return
        step = self._marks.step
        for start in range(0, self.values, step):
            self._check(values[start : start + 1], self._mean(self.rounds), self.rounds)
            self._check(values[start + 1 : start + step], 1.0, self.rounds)

    def _dense(self, rank: int) -> Values:
        factor = np.uint32(2654435761)
        x = np.arange(self.values, dtype=np.uint32) * factor + (rank + 1) * 2246822519 % 2**32
        return ((x ^ x >> 15) * factor).view(np.int32).astype(np.float32) / np.float32(2**31)

    def _deviation(self, values: Values) -> float:
        total = sum((1 + rank) * self._dense(rank).astype(np.float64) for rank in range(self.peers))
        return float(np.abs(values - total / self.total_samples).max())

    def _mean(self, number: int) -> float:
        squares = sum(s * s for s in range(1, self.peers + 1))
        return number * self.unit * squares / self.total_samples

    def _check(self, values: Values, mean: float, number: int) -> None:
        wrong = values[~(np.abs(values - mean) <= self.tolerance * self.peers * number)]
        if wrong.size:
            raise ValueError(f"round {number} holds {wrong[0]} where the mean is {mean}")


def run(worker: Callable[[Work], None]) -> None:
    """Run a worker, and tell the launcher why if it fails."""
    work = Work()
    try:
        worker(work)
    except Exception as error:
        traceback.print_exc()
        work.say(error=f"{type(error).__name__}: {error}")
        sys.exit(1)
