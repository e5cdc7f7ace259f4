"""Real peers for the tests, and trainers that run side by side."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import Future
from pathlib import Path

PATIENCE = 120
EXAMPLES = Path(__file__).parents[2] / "examples"


class Peer:
    """A peer that is run by the tests, not by the package."""

    def __init__(self, folder, *flags):
        self.dir = folder
        self.process = subprocess.Popen(
            [os.environ["P2PNODE_BIN"], "--json", "--stop-with-stdin", "--dir", folder, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        started = json.loads(self.process.stdout.readline())
        self.id, self.addr = started["id"], started["addrs"][0]

    def ask(self, *verb):
        command = [os.environ["P2PNODE_BIN"], *verb, "--json", "--dir", self.dir]
        return json.loads(subprocess.check_output(command, timeout=PATIENCE))

    def job(self, name):
        return next((job for job in self.ask("jobs") if job["job"] == name), {})

    def stop(self):
        self.process.communicate(timeout=PATIENCE)


def torchrun(file):
    """Two ranks that meet through a file, as PyTorch's TCP store listens on every interface."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={file}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]


def background(function, *args):
    """A future whose thread cannot keep a failed test run from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def together(function, *columns):
    """Like map, with all the calls at once."""
    futures = [background(function, *row) for row in zip(*columns, strict=False)]
    return [future.result(PATIENCE) for future in futures]


def eventually(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


def read_until(stream, text):
    """The first line that holds the text."""

    def scan():
        seen = []
        for line in stream:
            if text in line:
                return line
            seen.append(line)
        raise AssertionError(f"the output ended without {text!r}:\n{''.join(seen)}")

    return background(scan).result(PATIENCE)
