"""A real p2pnode peer beside a worker, whose first argument is the program."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from work import Work

PROGRAM = sys.argv[1]


@contextmanager
def peer(work: Work) -> Iterator[None]:
    """Run a peer in the worker's folder, linked to all the others, and report its peak memory.

    Enter this before making the model: a child's peak starts from that of its parent.
    """
    for name in [name for name in os.environ if name.startswith("P2PNODE_")]:
        del os.environ[name]
    command = [PROGRAM, f"--dir={work.dir}", "--json", "--log-level=warn", "--stop-with-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        ready = process.stdout.readline()
        if not ready:
            raise RuntimeError(f"the peer ended with status {process.wait()} before it was ready")
        for addr in work.meet(json.loads(ready)["addrs"][0])[: work.rank]:
            verb(work, "connect", addr)
        yield
        process.stdin.close()
        _, _, usage = os.wait4(process.pid, 0)
        work.say(memory=usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def verb(work: Work, name: str, *arguments: str) -> str:
    """Run a verb against the worker's peer, and return its JSON."""
    command = [PROGRAM, name, f"--dir={work.dir}", "--json", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"p2pnode {name}: {done.stderr.strip()}")
    return done.stdout
