"""A job's requests to its peer, which only a site's first rank makes."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from ._errors import Error
from ._files import Arrival, Outbox
from ._progress import Progress
from ._safetensors import Upload
from ._session import Session
from ._sum import Sums, Total
from ._tensors import Form

Report = dict[str, Any]


class Link:
    def __init__(self, name: str, session: Session, progress: bool) -> None:
        self._name, self.session, self._show_progress = name, session, progress
        self._folder = session.client.folder.absolute()
        self._sums, self.outbox = Sums(), Outbox(self._folder)
        self._path = f"/v1/jobs/{quote(name, safe='')}"

    def exchange(
        self,
        step: str,
        query: Mapping[str, str],
        body: Upload | None,
        held: Report,
        forms: Mapping[str, Form],
        arrived: Arrival,
    ) -> Report | None:
        """Take a step of the session. If it gives a model, that is put into ``arrived``."""
        path = f"{self.session.path}/{step}?{urlencode({**query, 'report': 'true'})}"
        if step == "average" and body is not None and self.outbox.usable:
            with self.outbox.holding(body) as name:
                try:
                    if name is not None:
                        return self._get("POST", f"{path}&file={name}", None, held, forms, arrived)
                except Error as error:
                    # An older peer knows no such parameter. Either refusal comes before the offer.
                    if error.code != "unreachable_file" and 'parameter "file"' not in str(error):
                        raise
                    self.outbox.usable = False
        return self._get("POST", path, body, held, forms, arrived)

    def fetch(
        self, query: Mapping[str, str], forms: Mapping[str, Form], arrived: Arrival
    ) -> Report:
        """Put a stored round's model into ``arrived``."""
        path = f"{self._path}/model?{urlencode({**query, 'report': 'true'})}"
        return self._get("GET", path, None, {}, forms, arrived) or {}

    def _get(
        self,
        method: str,
        path: str,
        body: Upload | None,
        held: Report,
        forms: Mapping[str, Form],
        arrived: Arrival,
    ) -> Report | None:
        client = self.session.client
        with (
            self.waiting() as tick,
            client.request(method, path, body, tick, headers=holds(held)) as reply,
        ):
            if reply.status == HTTPStatus.NO_CONTENT:
                return None
            report: Report = json.loads(reply.readline())
            if "file" in report:
                arrived.open(self._folder / report.pop("file"), forms)
            else:
                arrived.receive(reply, self._folder, forms)
            return report

    def sum(self, values: Mapping[str, Any], route: str, held: Report) -> Total:
        with self.waiting() as tick:
            return self._sums.make(self.session, values, route, holds(held), tick)

    def evaluate(self, query: Mapping[str, str], held: Report) -> dict[str, float]:
        with self.waiting() as tick:
            return self._sums.evaluate(self.session, urlencode(query), holds(held), tick)

    def post(self, step: str, query: Mapping[str, object], held: Report) -> Any:
        path = f"{self.session.path}/{step}?{urlencode(query)}"
        with (
            self.waiting() as tick,
            self.session.client.request("POST", path, None, tick, headers=holds(held)) as reply,
        ):
            return None if reply.status == HTTPStatus.NO_CONTENT else json.load(reply)

    def silent(self) -> Link:
        """The same session, for a thread that is not to say what it waits for."""
        link = copy.copy(self)
        link._show_progress = False
        return link

    def reopen(self, settings: Mapping[str, object]) -> None:
        self.session = self.session.reopen(settings)

    def leave(self) -> None:
        with self.waiting() as tick:
            self.session.leave(tick)

    def status(self) -> Mapping[str, Any]:
        return dict(self.session.client.json("GET", self._path))

    @contextlib.contextmanager
    def waiting(self) -> Iterator[Callable[[], None]]:
        """Gives what to call during a wait, to have it said what the wait is for."""

        def status() -> Mapping[str, Any] | None:
            try:
                return self.status() if self._show_progress else None
            except Error:
                return None  # the request that is being waited for will give the reason

        progress = Progress(status)
        try:
            yield progress.tick
        finally:
            progress.clear()


def holds(report: Report) -> dict[str, str]:
    """The peer learns from this header whether its last model was loaded, or cut short."""
    held = report.get("manifest")
    return {"P2pnode-Holds": f"{held['round']}:{held['hash']}"} if held else {}
