"""Models that pass between this process and its peer in files, and not through a socket."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from http.client import HTTPResponse
from pathlib import Path
from typing import IO, Any

import numpy as np

from ._errors import PeerError
from ._safetensors import Entries, Upload, check, header, read_bytes
from ._tensors import Bytes, Form

IN_MEMORY = 256 << 20
"""The size up to which a model on its way takes memory. A larger one takes the peer's disk."""
_WINDOW = 64 << 20
_SOURCE = "the job's model"


class Outbox:
    """A file with no name, which the peer maps to read an update."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The result will lie in the peer's own folder, of which this may be a stand-in.
        self.usable = sys.platform == "linux" and (folder / "identity.json").exists()
        self._spare: tuple[io.FileIO, mmap.mmap] | None = None

    @contextlib.contextmanager
    def holding(self, upload: Upload) -> Iterator[str | None]:
        """Give the file's name for the peer, or None if there is no room for it.

        After an error the peer may still be reading it, so it is then never written again.
        """
        spare, self._spare = self._spare, None
        with contextlib.ExitStack() as opened:
            try:
                if upload.size > IN_MEMORY:
                    spare = None
                    file: Any = opened.enter_context(tempfile.TemporaryFile(dir=self._folder))
                    file.writelines(upload)
                    file.flush()
                else:
                    if spare is None or len(spare[1]) != upload.size:
                        spare = _shared_memory(upload.size)
                    file, memory = spare
                    opened.enter_context(file)
                    memory.seek(0)
                    for part in upload:
                        memory.write(part)
                stat = os.fstat(file.fileno())
                name = f"{os.getpid()}:{file.fileno()}:{stat.st_ino}:{stat.st_mtime_ns}"
            except OSError:
                spare = name = None
                with contextlib.suppress(OSError):  # which flushes again
                    opened.close()
            yield name
            if spare is not None:
                self._spare = spare
                opened.pop_all()

    def close(self) -> None:
        if self._spare is not None:
            self._spare[0].close()
        self._spare = None


def _shared_memory(size: int) -> tuple[io.FileIO, mmap.mmap]:
    with contextlib.ExitStack() as opened:
        if hasattr(os, "memfd_create"):
            file = opened.enter_context(io.FileIO(os.memfd_create("p2pnode-update"), "r+"))
        else:  # as in conda's Python
            file = opened.enter_context(tempfile.TemporaryFile(buffering=0, dir="/dev/shm"))
        os.posix_fallocate(file.fileno(), 0, size)
        memory = mmap.mmap(file.fileno(), size)
        opened.pop_all()
    return file, memory


def _room_in(folder: Path, size: int) -> IO[bytes] | None:
    """A file with no name, or None if the folder is full or not this process's to write to."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        if shutil.disk_usage(folder).free < size:
            return None
        file = opened.enter_context(tempfile.TemporaryFile(dir=folder))
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, size)
        opened.pop_all()
        return file
    return None


class Arrival:
    """A model that has arrived whole, to be taken tensor by tensor. That can hardly fail."""

    def __init__(self) -> None:
        self._file: Any = io.BytesIO()
        self._path: Path | None = None
        self._entries: Entries = {}
        self._start = self._size = self._window_at = 0
        self._window: Bytes = np.empty(0, np.uint8)

    def open(self, path: Path, forms: Mapping[str, Form]) -> None:
        """Take one of the peer's checkpoints."""
        self._path = path
        try:
            file = path.open("rb")
        except OSError as error:
            raise PeerError(f"cannot read the round's model: {error}; join the job again") from None
        self._index(file, forms)

    def receive(self, reply: HTTPResponse, folder: Path, forms: Mapping[str, Form]) -> None:
        size = reply.length or 0
        file = _room_in(folder, size) if size > IN_MEMORY else None
        if file is None:
            self._index(io.BytesIO(reply.read()), forms)
            return
        self._file = file
        shutil.copyfileobj(reply, file, 1 << 20)
        file.truncate()
        self._index(file, forms)

    def _index(self, file: Any, forms: Mapping[str, Form]) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        file.seek(0)
        self._entries, self._start = header(file, _SOURCE), file.tell()
        _, _, end = next(reversed(self._entries.values()), (None, 0, 0))
        if self._start + end > self._size:
            raise EOFError(f"{_SOURCE} is cut short")
        check(self._entries, forms, _SOURCE)

    def take(self, name: str) -> Bytes:
        """A tensor's data. If that does not own its memory, it is good only while ``loading``."""
        _, begin, end = self._entries[name]
        if self._window_at <= begin and end <= self._window_at + len(self._window):
            return self._window[begin - self._window_at : end - self._window_at]
        at, size = self._start + begin, end - begin
        if isinstance(self._file, io.BytesIO):
            self._file.seek(at)
            return read_bytes(self._file, size, _SOURCE)
        # One mapping serves the small tensors that follow, and goes once they are done with.
        size = max(size, min(_WINDOW, self._size - at))
        before = at % mmap.ALLOCATIONGRANULARITY
        if size > 0:
            mapped = mmap.mmap(
                self._file.fileno(), before + size, access=mmap.ACCESS_COPY, offset=at - before
            )
            self._window_at, self._window = begin, np.frombuffer(mapped, np.uint8, size, before)
        return self._window[: end - begin]

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Surrounds the writing of the user's model, which a first Ctrl-C lets finish."""
        with self._file, _interrupt_deferred():
            yield
            self._window = np.empty(0, np.uint8)
            # A peer renames a checkpoint that it is done with before it writes over it.
            if self._path is not None and not self._path.exists():
                raise PeerError(
                    "the peer dropped the round's model while it was being loaded, so the weights "
                    "here cannot be trusted: join the job again, which loads its newest model"
                )

    def __del__(self) -> None:
        self._file.close()


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    interrupt = signal.default_int_handler
    usual = signal.getsignal(signal.SIGINT) is interrupt
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, interrupt))
    try:
        yield
    finally:
        came = signal.signal(signal.SIGINT, interrupt) is interrupt
    if came:
        raise KeyboardInterrupt
