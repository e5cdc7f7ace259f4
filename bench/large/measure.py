"""Rounds of large models: their time, and the memory that is not a file's.

    measure.py files PEERS:GB... [FLAG...]   `p2pnode average`, on peers with --memory 200MB
    measure.py pretrained NAME               all the weights of a model of Hugging Face, from Python
    measure.py tensors COUNT                 40 MB from Python, in one tensor and in so many

It needs Linux, and P2PNODE_BIN. The files take four times their size on the disk of TMPDIR.
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import p2pnode

PROGRAM = os.environ["P2PNODE_BIN"]
PIECE = 12_500_000  # values in each tensor of a file
RAMP = np.arange(PIECE, dtype=np.float32) % 1024


def own_memory(pid: int) -> int:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status)))
    return 0


class Network:
    """Peers, and the most memory that any of them or of their verbs has been seen with."""

    def __init__(self, work: Path) -> None:
        self.work, self.folders, self.pids, self.peak = work, list[Path](), list[int](), 0

    def watch(self, ended: threading.Event) -> None:
        while not ended.wait(0.02):
            self.peak = max(self.peak, *map(own_memory, self.pids))


@contextlib.contextmanager
def network(peers: int, *flags: str) -> Iterator[Network]:
    with tempfile.TemporaryDirectory() as work, contextlib.ExitStack() as running:
        net, bootstrap, ended = Network(Path(work)), list[str](), threading.Event()
        for rank in range(peers):
            net.folders.append(net.work / str(rank))
            command = [PROGRAM, "--json", "--log-level=warn", "--stop-with-stdin", *flags]
            command += ["--dir", str(net.folders[-1]), *bootstrap]
            peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            running.enter_context(peer)
            assert peer.stdout is not None
            bootstrap += ["--bootstrap", json.loads(peer.stdout.readline())["addrs"][0]]
            net.pids.append(peer.pid)
        threading.Thread(target=net.watch, args=(ended,)).start()
        running.callback(ended.set)
        yield net


def write(path: Path, tensors: int, shift: int) -> None:
    spans = [[4 * PIECE * i, 4 * PIECE * (i + 1)] for i in range(tensors)]
    entries = [{"dtype": "F32", "shape": [PIECE], "data_offsets": span} for span in spans]
    header = json.dumps({f"{i:04}": entry for i, entry in enumerate(entries)}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for i in range(tensors):
            file.write((RAMP + (i + shift)).data)


def check(path: Path, tensors: int, shift: float, within: float) -> None:
    with path.open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        for i in range(tensors):
            error = np.abs(np.fromfile(file, np.float32, PIECE) - (RAMP + (i + shift))).max()
            if not error <= within:
                raise SystemExit(f"tensor {i} of {path} is off by {error}")


def files(peers: int, gigabytes: float, flags: list[str]) -> float:
    """A job's first round, in seconds for each GB. Each file is averaged in place."""
    tensors = round(gigabytes * 1e9 / 4 / PIECE)
    with network(peers, "--memory=200MB") as net:
        paths = [folder.with_suffix(".safetensors") for folder in net.folders]
        for rank, path in enumerate(paths):
            write(path, tensors, 2 * rank)
        os.sync()
        began, runs = time.monotonic(), []
        for folder, path in zip(net.folders, paths, strict=True):
            command = [PROGRAM, "average", f"--dir={folder}", "--job=large", f"--peers={peers}"]
            command += ["--samples=1", *flags, str(path), "-o", str(path)]
            runs.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            net.pids.append(runs[-1].pid)
        if any([run.wait() for run in runs]):
            raise SystemExit("a round has failed")
        seconds = time.monotonic() - began
        for path in paths:
            check(path, tensors, peers - 1, 20 if "--compress=int8" in flags else 1e-3)
    print(f"{peers} peers, {gigabytes:g} GB: {seconds:.1f} s, and {net.peak / 1e6:.0f} MB")
    return seconds / gigabytes


def train(folder: Path, rank: int, peers: int, source: str | int) -> tuple[list[float], int, int]:
    """The seconds of each round, and the model's bytes and tensors."""
    if isinstance(source, int):
        model = {f"t{i}": np.zeros(10_000_000 // source, np.float32) for i in range(source)}
        arrays = list(model.values())
    else:
        import transformers

        model = transformers.AutoModel.from_pretrained(source)
        arrays = [parameter.detach().numpy() for parameter in model.parameters()]
    seconds = []
    with p2pnode.join("large", model, peers=peers, dir=folder, progress=False) as job:
        for number in job.rounds(6):
            for array in arrays:
                array.flat[0] = number + 2 * rank
            began = time.monotonic()
            job.average(model, samples=1)
            seconds.append(time.monotonic() - began)
            if any(abs(array.flat[0] - (number + peers - 1)) > 1e-5 for array in arrays):
                raise SystemExit(f"round {number} is not the mean")
    return seconds, sum(array.nbytes for array in arrays), len(arrays)


def from_python(peers: int, source: str | int, *flags: str) -> None:
    with network(peers, *flags) as net, ProcessPoolExecutor(peers) as pool:
        sites = [pool.submit(train, it, i, peers, source) for i, it in enumerate(net.folders)]
        seconds, size, tensors = max(site.result() for site in sites)
    print(
        f"{peers} peers, {size / 1e6:.0f} MB in {tensors} tensors: "
        f"{statistics.median(seconds[1:]):.2f} s a round, and {net.peak / 1e6:.0f} MB"
    )


def main() -> None:
    match sys.argv[1:]:
        case ["files", *rest]:
            flags = [word for word in rest if word.startswith("-")]
            cases = [word.split(":") for word in rest if word not in flags]
            rates = [files(int(peers), float(size), flags) for peers, size in cases]
            print("time for each byte:", *(f"{rate / rates[0]:.2f}" for rate in rates))
        case ["pretrained", name]:
            from_python(3, name)
            from_python(3, name, "--memory=200MB")
        case ["tensors", count]:
            from_python(2, 1)
            from_python(2, int(count))
        case _:
            raise SystemExit(__doc__)


if __name__ == "__main__":
    main()
