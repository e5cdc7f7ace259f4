"""Compare ``average`` with ``submit`` where a transfer takes as long as a round's training.

Three sites with skewed shares of Fashion-MNIST train a network of one hidden layer. The second and
third reach the first through links of a limited rate. Each epoch is padded to a fixed time, as the
sites share this machine's cores.

    P2PNODE_BIN=bin/p2pnode .venv/bin/python bench/overlap/measure.py
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.typing import NDArray

import p2pnode

SITES, HIDDEN, BATCH, RATE, SKEW = 3, 128, 64, 0.05, 0.5
Array = NDArray[Any]
Net = dict[str, Array]


def read(folder: Path, part: str) -> tuple[Array, Array]:
    def idx(name: str, header: int) -> Array:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return idx("images-idx3", 16).reshape(-1, 784) / np.float32(255), idx("labels-idx1", 8)


def share(labels: Array, site: int, seed: int) -> Array:
    """Each class is split among the sites by a draw from a Dirichlet distribution."""
    random = np.random.default_rng(seed)
    odds = random.dirichlet([SKEW] * SITES, 10).cumsum(1)
    return np.flatnonzero((random.random((len(labels), 1)) > odds[labels]).sum(1) == site)


def start(seed: int) -> Net:
    random = np.random.default_rng(seed)
    net = {"w1": random.normal(0, 0.05, (784, HIDDEN)), "b1": np.zeros(HIDDEN)}
    net |= {"w2": random.normal(0, 0.1, (HIDDEN, 10)), "b2": np.zeros(10)}
    return {name: values.astype(np.float32) for name, values in net.items()}


def forward(net: Net, x: Array) -> tuple[Array, Array]:
    hidden = np.maximum(x @ net["w1"] + net["b1"], 0)
    return hidden, hidden @ net["w2"] + net["b2"]


def epoch(net: Net, x: Array, y: Array, order: Array) -> None:
    for rows in np.array_split(order, len(order) // BATCH):
        hidden, scores = forward(net, x[rows])
        error = np.exp(scores - scores.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        error[np.arange(len(rows)), y[rows]] -= 1
        error *= RATE / len(rows)
        back = (error @ net["w2"].T) * (hidden > 0)
        net["w2"] -= hidden.T @ error
        net["b2"] -= error.sum(0)
        net["w1"] -= x[rows].T @ back
        net["b1"] -= back.sum(0)


def site(
    args: argparse.Namespace, index: int, folder: Path, seed: int, overlap: bool
) -> tuple[float, float, float]:
    """The seconds of training, those in all, and the last model's accuracy."""
    x, y = read(args.data, "train")
    rows, net, random = share(y, index, seed), start(seed), np.random.default_rng([seed, index])
    busy = 0.0

    def train() -> None:
        nonlocal busy
        began = time.monotonic()
        epoch(net, x, y, random.permutation(rows))
        time.sleep(max(began + args.pace - time.monotonic(), 0))
        busy += time.monotonic() - began

    name = f"{seed}-{overlap}"
    with p2pnode.join(name, net, peers=SITES, dir=folder, progress=False) as job:
        began, pending = time.monotonic(), None
        for _ in job.rounds(args.rounds):
            train()
            if not overlap:
                job.average(net, len(rows))
                continue
            if pending:
                pending.result(net)
            pending = job.submit(net, len(rows))
        elapsed = time.monotonic() - began
    x, y = read(args.data, "t10k")
    return busy, elapsed, float((forward(net, x)[1].argmax(1) == y).mean())


def throttle(port: int, rate: float) -> int:
    """Return a port that leads to another at so many bytes a second, each way."""
    listener = socket.create_server(("127.0.0.1", 0))

    def pump(source: socket.socket, sink: socket.socket) -> None:
        free = 0.0
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(8192):
                free = max(free, time.monotonic() - 0.01) + len(data) / rate
                time.sleep(max(free - time.monotonic(), 0))
                sink.sendall(data)

    def serve() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return int(listener.getsockname()[1])


@contextlib.contextmanager
def peer(folder: Path, *flags: str) -> Iterator[list[str]]:
    """Run a peer, and give the parts of its address."""
    command = [os.environ["P2PNODE_BIN"], "--dir", str(folder), "--json", "--static", *flags]
    command += ["--listen", "/ip4/127.0.0.1/tcp/0", "--log-level", "error"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            yield json.loads(process.stdout.readline())["addrs"][0].split("/")
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pace", type=float, default=1.5, help="the seconds of an epoch")
    parser.add_argument("--link", type=float, default=1.6, help="the models a link moves in them")
    args = parser.parse_args()
    rate = args.link * sum(it.nbytes for it in start(0).values()) / args.pace

    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folders = [root / str(i) for i in range(SITES)]
        address = stack.enter_context(peer(folders[0]))
        for folder in folders[1:]:
            port = str(throttle(int(address[4]), rate))
            way = "/".join([*address[:4], port, *address[5:]])
            stack.enter_context(peer(folder, "--bootstrap", way))
        pool = stack.enter_context(ProcessPoolExecutor(SITES))
        print("seed  call     training  waiting  busy   accuracy")
        for seed in range(1, args.seeds + 1):
            for overlap in (False, True):
                runs = [pool.submit(site, args, *it, seed, overlap) for it in enumerate(folders)]
                busy, elapsed, accuracy = np.mean([run.result() for run in runs], 0)
                print(
                    f"{seed:<4}  {'submit' if overlap else 'average':7}  {busy:6.1f} s  "
                    f"{elapsed - busy:5.1f} s  {busy / elapsed:5.1%}  {accuracy:.2%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
