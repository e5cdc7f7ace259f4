"""A job of two trainers, each with a peer that the installed package starts. See check.sh."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import p2pnode


def train(folder: Path, bootstrap: str, step: float, samples: int) -> tuple[float, str]:
    model = {"w": np.zeros(1)}
    with p2pnode.join("check", model, dir=folder, bootstrap=bootstrap, timeout=120) as job:
        for _ in job.rounds(2):
            model["w"] += step
            result = job.average(model, samples)
    return float(model["w"][0]), result.hash


folder = Path(f"{sys.argv[1]}-peers")
program = Path(sys.executable).with_name("p2pnode")
command = [str(program), "--json", "--stop-with-stdin", "--dir", str(folder / "hub")]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hub:
    assert hub.stdout is not None
    addr = json.loads(hub.stdout.readline())["addrs"][0]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(train, [folder / "a", folder / "b"], [addr] * 2, [1, 3], [10, 30])
if first != second or first[0] != 5:
    sys.exit(f"the trainers ended with {first} and {second}, and both should have 5")
