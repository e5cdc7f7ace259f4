"""What a long wait is for, on standard error."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import printable
from ._keywords import with_keywords

_QUIET = 2.0  # seconds that a wait lasts before it is worth a word
_REPEAT = 5.0  # seconds between lines in a log; a terminal has one line, redrawn


def say(text: str) -> None:
    print(f"p2pnode: {printable(text)}", file=sys.stderr, flush=True)


class Progress:
    """Follows one wait. ``tick`` is called while nothing arrives, so it delays no round."""

    def __init__(self, status: Callable[[], Mapping[str, Any] | None]) -> None:
        self._status = status
        self._began = time.monotonic()
        self._shown, self._shown_at = "", -math.inf
        self._redraw = sys.stderr is not None and sys.stderr.isatty()

    def tick(self) -> None:
        now = time.monotonic()
        if now - self._began < _QUIET or (not self._redraw and now - self._shown_at < _REPEAT):
            return
        status = self._status()
        text = _describe(status) if status else ""
        if not text or text == self._shown:
            return
        self._shown, self._shown_at = text, now
        if self._redraw:
            line = f"p2pnode: {printable(text)}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        else:
            say(text)

    def clear(self) -> None:
        if self._redraw and self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _describe(status: Mapping[str, Any]) -> str:
    parts = []
    if total := status.get("total"):
        parts.append(f"{status.get('moved', 0) / 1e6:.1f} of {total / 1e6:.1f} MB moved")
    if waiting := status.get("waiting"):
        parts.append(f"waiting for {with_keywords(waiting)}")
    return f"{status['job']}: {'; '.join(parts)}" if parts else ""
