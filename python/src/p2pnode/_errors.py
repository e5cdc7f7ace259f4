"""The exceptions, and the API's error codes that they stand for."""

from __future__ import annotations

from ._keywords import with_keywords


class Error(Exception):
    """The peer refused or failed. ``str(error)`` is its reason, and ``code`` the API's code."""

    code: str = "failed"


class PeerError(Error):
    """The local peer could not be started or reached, or it stopped."""

    code = "closed"


class MismatchError(Error):
    """This trainer's tensors or settings differ from the job's."""

    code = "mismatch"


class BadUpdateError(Error):
    """The update was refused, for a NaN or a negative sample count for example."""

    code = "bad_update"


class FinishedError(Error):
    """The job has had its last round."""

    code = "finished"


class MissedError(Error):
    """A sum cannot be made any more, as the other sites have gone on without it."""

    code = "missed"


class SpentError(Error):
    """A private job has taken all its steps, or the study's budget has no room for it."""

    code = "spent"


class WaitTimeoutError(Error, TimeoutError):
    """``timeout=`` ran out. The reason says what was missing."""

    code = "timeout"


def from_reply(code: str, reason: str) -> Error:
    kinds = (
        *(PeerError, MismatchError, BadUpdateError, FinishedError),
        *(MissedError, SpentError, WaitTimeoutError),
    )
    kind = next((kind for kind in kinds if kind.code == code), Error)
    error = kind(printable(with_keywords(reason)))
    error.code = code
    return error


def printable(text: str) -> str:
    """Spell out control characters: reasons quote other peers, and end up on terminals."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
