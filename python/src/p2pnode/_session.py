"""This process's hold on a job, and whether its end is a goodbye or a crash."""

from __future__ import annotations

import json
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from ._client import Client
from ._errors import Error, PeerError


class Session:
    """The peer trains for as long as the reply that opened the session stays open.

    Only a request says goodbye. So whatever else ends the session is a crash to the other
    trainers, and needs no code to run here.
    """

    def __init__(
        self, client: Client, settings: Mapping[str, object], resources: ExitStack
    ) -> None:
        """Open a session. If that succeeds, it takes over the resources."""
        self._lifeline = resources.enter_context(ExitStack())
        lifeline = client.request("POST", "/v1/sessions", settings, lifeline=True)
        opened = json.loads(self._lifeline.enter_context(lifeline).readline())
        self.client, self.path = client, f"/v1/sessions/{opened['session']}"
        self._resources, self._owner = resources.pop_all(), os.getpid()
        self._finalizer = weakref.finalize(
            self, _end_unclosed, client, self.path, self._resources, self._owner, _unhandled()
        )

    def reopen(self, settings: Mapping[str, object]) -> Session:
        """End a session that has not joined, and open another on the same peer."""
        self._claim()
        with self._resources:
            _say_goodbye(self.client, self.path, lambda: None)
            self._lifeline.close()
            return Session(self.client, settings, self._resources)

    def leave(self, tick: Callable[[], None]) -> None:
        if self._claim():
            with self._resources:
                _say_goodbye(self.client, self.path, tick)

    def abandon(self) -> None:
        if self._claim():
            self._resources.close()

    def _claim(self) -> bool:
        """True once, and never in a forked child, which inherits the object but not the job."""
        return os.getpid() == self._owner and self._finalizer.detach() is not None


def _say_goodbye(client: Client, path: str, tick: Callable[[], None]) -> None:
    try:
        with client.request("DELETE", path, tick=tick):
            pass
    except Error as error:
        # A peer that is stopping, or has stopped, is out of the job already.
        if not isinstance(error, PeerError) and error.code != "unknown_session":
            raise


def _unhandled() -> BaseException | None:
    """The last exception that reached the top. At a prompt, those end nothing."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _end_unclosed(
    client: Client, path: str, resources: ExitStack, owner: int, earlier: BaseException | None
) -> None:
    """Runs when a session that is still open is collected, or the program ends."""
    if os.getpid() == owner:
        with resources:
            if _unhandled() in (None, earlier):
                _say_goodbye(client, path, lambda: None)
