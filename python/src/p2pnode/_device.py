"""A light device that trains through a gateway, with no peer of its own."""

from __future__ import annotations

import json
import operator
import os
import threading
import time
from collections.abc import Iterable, Iterator
from http.client import HTTPResponse
from types import TracebackType
from typing import Any, SupportsIndex

from ._adapters import weights_of
from ._errors import Error
from ._gateway import Gateway
from ._safetensors import Upload, check, read
from ._tensors import Model, Role, Slot, Weights, distinct, matching

_HOLD = 25  # seconds that the gateway may keep a request for a task waiting


class Device:
    """One device of a gateway. Use it from one thread at a time.

        with p2pnode.Device(url, credential) as device:
            for _ in device.rounds(model):
                train_one_epoch(model)
                device.report(model, samples=len(data))

    A model is what ``join`` takes, and is changed in place.

    Args:
        url: The gateway's, such as ``https://gateway.example:8443``.
        credential: What ``p2pnode device issue`` printed for this device.
        local: Names or glob patterns of tensors that never leave this device.
        cafile: The authority that signed the gateway's certificate, if that is neither the
            gateway's own nor one that the system trusts.
        timeout: The seconds for which a gateway that does not answer is tried again.
    """

    def __init__(
        self,
        url: str,
        credential: str,
        *,
        local: str | Iterable[str] = (),
        cafile: str | os.PathLike[str] | None = None,
        timeout: float = 600,
    ) -> None:
        self._gateway = Gateway(url, credential, cafile, timeout)
        self._local = [local] if isinstance(local, str) else list(local)
        self._version = ""  # that this device trains on, or has reported on
        self._heartbeat: _Heartbeat | None = None  # runs from a task to its report
        self._pid = os.getpid()
        self._as_given = False  # whether the job's names have the prefixes of this model's wrappers

    def rounds(self, model: Model) -> Iterator[int]:
        """Each time that this device is selected, load the model to train and yield.

        The number is that of the round being trained for. The loop ends with the job, and the
        model then holds the last round's weights.
        """
        for slot in self._tensors(weights_of(model)).values():
            _ = slot.form  # refuses what cannot be averaged before any seat is taken
        self._version = ""
        try:
            while True:
                query = {"version": self._version, "wait": _HOLD}
                task, pause = self._gateway.call("GET", "/v1/task", query, _read_task)
                if task is None:
                    time.sleep(pause)
                    continue
                try:
                    self._load(model, task["version"])
                except Error as error:
                    if error.code != "stale":
                        raise
                    continue
                if task["finished"]:
                    return
                self._version = task["version"]
                self._heartbeat = _Heartbeat(self._gateway, self._version, task["heartbeat"])
                yield task["round"] + 1
                if self._heartbeat is not None:
                    raise RuntimeError(
                        "each pass of device.rounds() must call device.report(); "
                        "to sit a round out, call it with samples=0"
                    )
        finally:
            self.close()

    def report(self, model: Model, samples: SupportsIndex) -> bool:
        """Send the model as this device's update, and say whether the gateway took it.

        ``samples`` is the update's weight; with 0 nothing is sent, and another device takes
        this one's place. An update that comes too late is not taken, and is no error.
        """
        if not self._version:
            raise RuntimeError("this device has no task: call report() inside device.rounds()")
        count = operator.index(samples)
        body = Upload(self._tensors(weights_of(model, self._as_given))) if count else None
        query = {"version": self._version, "samples": count}
        try:
            self._gateway.call("PUT", "/v1/update", query, HTTPResponse.read, body)
        except Error as error:
            if error.code not in ("stale", "not_selected"):
                raise
            self._version = ""  # so that it hears if it is selected for that version again
            return False
        finally:
            self._stop_heartbeat()
        return count > 0

    def load(self, model: Model) -> int:
        """Load the newest weights into the model, selected or not, and return their round."""
        return self._load(model, "")

    def close(self) -> None:
        """Tell the gateway that this device is no longer available. It may come back."""
        if os.getpid() == self._pid:  # a forked child inherits the object, but not the task
            self._stop_heartbeat()
            self._version = ""
            self._gateway.tell("DELETE", "/v1/task", {})

    def __enter__(self) -> Device:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _tensors(self, weights: Weights) -> dict[str, Slot]:
        every = weights.slots
        own = {name for name, slot in every.items() if slot.role is Role.LOCAL}
        return distinct(every, own | matching(every, self._local, "local"))

    def _load(self, model: Model, version: str) -> int:
        def fetch(reply: HTTPResponse) -> int:
            arrived = read(reply, "the job's model")
            self._as_given = self._tensors(weights_of(model, True)).keys() <= arrived.keys()
            weights = weights_of(model, self._as_given)
            forms = {name: slot.form for name, slot in self._tensors(weights).items()}
            check(arrived, forms, "the job's model")
            if weights.write((name, arrived.pop(name)[1]) for name in forms) is not model:
                raise TypeError("this model cannot be changed in place: put it in a dict")
            return int(reply.headers["P2pnode-Round"])

        return self._gateway.call("GET", "/v1/model", {"version": version}, fetch)

    def _stop_heartbeat(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop()
            self._heartbeat = None


def _read_task(reply: HTTPResponse) -> tuple[Any, float]:
    """The task, if there is one, and the seconds to stay away for."""
    text = reply.read()
    return json.loads(text) if text else None, float(reply.headers.get("Retry-After", 0))


class _Heartbeat:
    """Keeps a device's seat while it trains, however long that takes."""

    def __init__(self, gateway: Gateway, version: str, every: float) -> None:
        self._stopped = threading.Event()

        def beat() -> None:
            while not self._stopped.wait(every):
                gateway.tell("GET", "/v1/task", {"version": version})

        self._thread = threading.Thread(target=beat, name="p2pnode heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Waits, since a beat that came after the goodbye would undo it."""
        self._stopped.set()
        self._thread.join()
