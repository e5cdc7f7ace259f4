"""A peer that this process starts, and that ends when this process does."""

from __future__ import annotations

import json
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, TypeAlias

from ._client import Client, close_in_children
from ._errors import PeerError, printable
from ._keywords import with_keywords

StrPath: TypeAlias = "str | os.PathLike[str]"
Flag: TypeAlias = "StrPath | Iterable[str] | bool | None"

_log = logging.getLogger("p2pnode")
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING}
# A stopping peer first hands the model to neighbors that still need it, over however slow a link.
_STOP_QUIETLY, _STOP_WAIT = 5.0, 600.0  # seconds


def find_binary(binary: StrPath | None) -> str:
    named = os.fspath(binary) if binary is not None else os.environ.get("P2PNODE_BIN")
    if found := shutil.which(named or _packaged() or "p2pnode"):
        return found
    if named:
        origin = "binary=" if binary is not None else "P2PNODE_BIN"
        raise PeerError(f"{origin} names {named!r}, which is not an executable file")
    raise PeerError(
        "the p2pnode program did not come with this package and is not on PATH: run "
        "`go install ./cmd/p2pnode` in its repository, or give its path in P2PNODE_BIN or binary="
    )


def _packaged() -> str | None:
    """The program that was installed with this package, whose folder need not be on PATH."""
    from importlib.metadata import distributions  # slow to import, and seldom needed

    site = Path(__file__).parents[1]
    for distribution in distributions(name="p2pnode", path=[str(site)]):
        for file in distribution.files or ():
            if file.name in ("p2pnode", "p2pnode.exe") and (site / file).is_file():
                return os.path.normpath(site / file)
    # `pip install --target` moves scripts here, and leaves its record of them wrong.
    return shutil.which("p2pnode", path=site / "bin")


class Peer:
    def __init__(self, binary: str, flags: Mapping[str, Flag]) -> None:
        command = [binary, "--json", "--log-format=json", "--stop-with-stdin"]
        if _log.isEnabledFor(logging.DEBUG):
            command.append("--log-level=debug")
        # Variables for the program's other flags would make it train by itself.
        wanted = {f"P2PNODE_{name.upper()}" for name in flags}
        env = {k: v for k, v in os.environ.items() if k in wanted or not k.startswith("P2PNODE_")}
        try:
            self._process = subprocess.Popen(
                command + _arguments(flags),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                env=env,
                # Ctrl-C is for the training program, which may well catch it and go on.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError as error:
            raise PeerError(f"cannot run {binary}: {error}") from None
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        close_in_children(self._stdin)
        self._last_error = ""
        self._reader = threading.Thread(
            target=self._forward_logs, args=(self._process.stderr,), name="p2pnode", daemon=True
        )
        self._reader.start()

    def ready(self) -> Client:
        """Wait for the line that the program prints once its API is up."""
        line = self._stdout.readline()
        if line.startswith(b"{") and (client := Client.find(Path(json.loads(line)["dir"]))):
            return client
        self.stop()
        reason = self._last_error or f"exit status {self._process.returncode}"
        raise PeerError(f"the peer did not start: {reason}")

    def stop(self) -> None:
        self._stdin.close()
        try:
            try:
                self._process.wait(_STOP_QUIETLY)
            except subprocess.TimeoutExpired:
                _log.warning("waiting for the peer to say its goodbyes; Ctrl-C skips them")
                self._process.wait(_STOP_WAIT)
        except subprocess.TimeoutExpired:
            _log.warning("the peer did not stop within %.0f s, and is killed", _STOP_WAIT)
        finally:
            self._process.kill()
            self._process.wait()
            self._stdout.close()
            self._reader.join(_STOP_QUIETLY)

    def _forward_logs(self, stderr: IO[bytes]) -> None:
        with stderr, open(stderr.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                level, text = _parse_log(line)
                if level == logging.ERROR:
                    self._last_error = text
                elif level == logging.WARNING and "one contributor" in text:
                    level = logging.INFO  # Job warns of that, whoever started the peer
                _log.log(level, "%s", text)


def _arguments(flags: Mapping[str, Flag]) -> list[str]:
    arguments = []
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif isinstance(value, str | os.PathLike):
            arguments.append(f"{flag}={os.fspath(value)}")
        elif value:
            arguments.extend(f"{flag}={item}" for item in value)
    return arguments


def _parse_log(line: bytes) -> tuple[int, str]:
    try:
        fields = dict(json.loads(line))
    except (TypeError, ValueError):
        return logging.ERROR, printable(line.decode(errors="replace").strip())
    level = _LEVELS.get(fields.pop("level", ""), logging.ERROR)
    fields.pop("time", None)
    for sentence in fields.keys() & {"message", "error", "reason"}:
        fields[sentence] = with_keywords(str(fields[sentence]))
    for key in [key for key in fields if f"{key}_name" in fields]:
        fields[key] = fields.pop(f"{key}_name")
    words = [str(fields.pop("message", "")), *(f"{k}={v}" for k, v in fields.items())]
    return level, printable(" ".join(words))
