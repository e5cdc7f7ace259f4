"""A gateway's HTTP routes, as one device calls them."""

from __future__ import annotations

import contextlib
import hashlib
import ipaddress
import os
import random
import re
import ssl
import time
from collections.abc import Callable, Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TypeVar, cast
from urllib.parse import urlencode, urlsplit

from ._client import _refusal
from ._errors import Error, PeerError
from ._progress import say
from ._safetensors import Upload

T = TypeVar("T")

_CREDENTIAL = re.compile(r"p2pd1\.[\w.:@-]{1,64}\.[0-9a-f]{32}\.(?P<pin>[0-9a-f]{64})", re.ASCII)
_PATIENCE = 60.0  # seconds that a gateway may stall in the middle of a request or a reply
_LONGEST_PAUSE = 5.0
_PASSING = (408, 429, 502, 503, 504)  # from the gateway, or from a proxy in front of it


class _Unavailable(Exception):
    """The request may succeed if it is made again."""


class Gateway:
    def __init__(
        self, url: str, credential: str, cafile: str | os.PathLike[str] | None, timeout: float
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise ValueError(f"{url!r} is not a gateway's URL: give one like https://HOST:PORT")
        if parts.scheme == "http" and not _is_loopback(parts.hostname):
            raise ValueError(f"{url} would send the credential in the clear: use https://")
        found = _CREDENTIAL.fullmatch(credential.strip("\ufeff \t\r\n"))
        if found is None:
            raise ValueError(
                "the credential is not whole, or not one that this package reads: "
                "give a line that `p2pnode device issue` printed"
            )
        self._url, self._parts, self._timeout = url, parts, timeout
        self._host, self._port = parts.hostname, parts.port
        self._credential, self._pin = found[0], found["pin"]
        self._authority = ssl.create_default_context(cafile=cafile) if cafile else None

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        read: Callable[[HTTPResponse], T],
        body: Upload | None = None,
    ) -> T:
        """Make a request until it is answered. Every route is safe to repeat."""
        deadline, pause, told = None, 0.1, False
        while True:
            try:
                return self._once(method, path, query, read, body, _PATIENCE)
            except _Unavailable as error:
                deadline = deadline or time.monotonic() + self._timeout
                if time.monotonic() >= deadline:
                    raise PeerError(f"gave up on the gateway at {self._url}: {error}") from None
                if pause > 1 and not told:
                    say(f"waiting for the gateway at {self._url}: {error}")
                    told = True
            # Devices that lost their gateway together must not all come back together.
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def tell(self, method: str, path: str, query: Mapping[str, object]) -> None:
        """Make a request once, briefly, and whatever comes of it."""
        with contextlib.suppress(_Unavailable, Error):
            self._once(method, path, query, HTTPResponse.read, None, _LONGEST_PAUSE)

    def _once(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        read: Callable[[HTTPResponse], T],
        body: Upload | None,
        patience: float,
    ) -> T:
        target = f"{self._parts.path.rstrip('/')}{path}?{urlencode(query)}"
        headers = {"Authorization": f"Bearer {self._credential}"}
        if body is not None:
            headers["Content-Length"] = str(body.size)
        try:
            with contextlib.closing(self._connect(patience)) as connection:
                # A gateway that refuses an upload may hang up on it, and has said why.
                with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, body, headers)
                with connection.getresponse() as reply:
                    if reply.status in _PASSING:
                        raise _Unavailable(_refusal(reply))
                    if reply.status >= 300:
                        raise _refusal(reply)
                    return read(reply)
        except ssl.SSLCertVerificationError as error:
            raise PeerError(
                f"{self._url} is not the gateway that issued this credential, and no trusted "
                f"authority vouches for it ({error.verify_message}): check the URL, or name the "
                "authority with cafile="
            ) from None
        except (OSError, EOFError, HTTPException) as error:
            if getattr(error, "reason", None) == "WRONG_VERSION_NUMBER":
                raise PeerError(f"{self._url} serves no TLS: add --gateway-tls there") from None
            raise _Unavailable(error) from error

    def _connect(self, patience: float) -> HTTPConnection:
        """Nothing is sent until the credential's fingerprint, or an authority, has vouched."""
        if self._parts.scheme == "http":
            return _open(HTTPConnection(self._host, self._port, timeout=patience))
        authority = self._authority
        if authority is None:
            pinned = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            pinned.check_hostname, pinned.verify_mode = False, ssl.CERT_NONE
            connection = HTTPSConnection(self._host, self._port, timeout=patience, context=pinned)
            certificate = cast(ssl.SSLSocket, _open(connection).sock).getpeercert(binary_form=True)
            if hashlib.sha256(certificate or b"").hexdigest() == self._pin:
                return connection
            connection.close()
            authority = ssl.create_default_context()
        vouched = _open(
            HTTPSConnection(self._host, self._port, timeout=patience, context=authority)
        )
        self._authority = authority
        return vouched


def _open(connection: HTTPConnection) -> HTTPConnection:
    connection.auto_open = 0  # a second connection would skip the check of the first
    try:
        connection.connect()
    except BaseException:
        connection.close()
        raise
    return connection


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
