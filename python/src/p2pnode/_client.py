"""The peer's local HTTP API."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import weakref
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from ._errors import Error, PeerError, from_reply
from ._safetensors import Upload

_FILE_VERSION = 1
_PATIENCE = 60.0  # seconds that a peer may stall in the middle of a request or a reply
_TICK = 0.25


class _Closable(Protocol):
    def close(self) -> None: ...


# The peer learns of this process's death when a socket or a pipe closes. A forked child, such as
# a DataLoader worker, must therefore not hold them open.
_lifelines: weakref.WeakSet[_Closable] = weakref.WeakSet()


def close_in_children(lifeline: _Closable) -> None:
    _lifelines.add(lifeline)


def _after_fork() -> None:
    for lifeline in list(_lifelines):
        lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Client:
    def __init__(self, folder: Path, url: str, token: str) -> None:
        self.folder = folder
        self._host = urlsplit(url).netloc
        self._token = token

    @classmethod
    def find(cls, folder: Path) -> Client | None:
        """The client of the peer that runs in a folder, if one does."""
        path = folder / "api.json"
        try:
            found = json.loads(path.read_bytes())
            if found["version"] != _FILE_VERSION:
                raise PeerError(
                    f"{path} has version {found['version']} and this package reads version "
                    f"{_FILE_VERSION}: install the package that came with that p2pnode"
                )
            client, peer = cls(folder, found["url"], found["token"]), found["id"]
        except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
            return None
        except OSError as error:
            raise PeerError(f"cannot use the peer in {folder}: {error}") from None
        # A killed peer leaves its file behind, and its port may have gone to another program.
        try:
            return client if client.json("GET", "/v1/peer")["id"] == peer else None
        except (Error, KeyError, TypeError, ValueError):
            return None

    def json(self, method: str, path: str, body: object = None) -> Any:
        """Make a request that the peer answers promptly."""
        with self.request(method, path, body) as reply:
            return json.load(reply)

    @contextlib.contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        tick: Callable[[], None] | None = None,
        lifeline: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[HTTPResponse]:
        """Make a request. With ``tick``, wait for the reply however long, and call it meanwhile.

        Leaving the block closes the connection, which tells the peer to abandon the request.
        """
        connection = HTTPConnection(self._host, timeout=_PATIENCE)
        with contextlib.closing(connection), contextlib.ExitStack() as stack:
            try:
                self._send(connection, method, path, body, headers or {})
                if tick is not None:
                    _await_reply(connection.sock, tick)
                reply = stack.enter_context(connection.getresponse())
                if lifeline:
                    close_in_children(connection)
                    close_in_children(reply)
                if reply.status >= 300:
                    raise _refusal(reply)
                yield reply
            except Error:
                raise
            except (OSError, EOFError, HTTPException) as error:
                raise PeerError(f"lost the peer in {self.folder}: {error}") from error

    def _send(
        self,
        connection: HTTPConnection,
        method: str,
        path: str,
        body: object,
        extra: Mapping[str, str],
    ) -> None:
        headers = {**extra, "Authorization": f"Bearer {self._token}"}
        if isinstance(body, Upload):
            headers["Content-Length"] = str(body.size)
            connection.request(method, path, body, headers)
        else:
            data = None if body is None else json.dumps(body).encode()
            connection.request(method, path, data, headers)


def _await_reply(sock: socket.socket, tick: Callable[[], None]) -> None:
    # Short waits also let Ctrl-C through on Windows, where it does not interrupt recv.
    sock.settimeout(_TICK)
    while True:
        try:
            sock.recv(1, socket.MSG_PEEK)
            break
        except TimeoutError:
            tick()
    sock.settimeout(_PATIENCE)


def _refusal(reply: HTTPResponse) -> Error:
    try:
        error = json.load(reply)["error"]
        return from_reply(error["code"], error["message"])
    except (KeyError, TypeError, ValueError):
        return PeerError(f"the answer, HTTP {reply.status}, did not come from a p2pnode peer")
