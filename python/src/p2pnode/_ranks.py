"""The processes that make up a site. Only the first has a peer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from ._tensors import Bytes, Form, Slot

T = TypeVar("T")


class Ranks:
    """A site of one process. In a larger one, every rank makes these calls in the same order."""

    rank = 0

    def gather(self, call: str, value: T) -> list[T]:
        """Every rank's value, at every rank. ``call`` names what the user called."""
        return [value]

    def collect(self, value: T) -> list[T]:
        """Every rank's value, at the first."""
        return [value]

    def deal(self, values: list[T]) -> T:
        """This rank's item of the first's list."""
        return values[0]

    def lead(self, action: Callable[[], T]) -> T:
        """Act at the first rank, and give every rank the result or the exception."""
        return action()

    def stage(self, tensors: Mapping[str, Slot]) -> Mapping[str, Slot]:
        """Slots that the first rank can read without the others."""
        return tensors

    def spread(
        self, forms: Mapping[str, Form], take: Callable[[str], Bytes]
    ) -> Iterator[tuple[str, Bytes]]:
        """Hand what has arrived at the first rank to every rank, one tensor at a time."""
        for name in forms:
            yield name, take(name)
