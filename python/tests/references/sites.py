"""Runs a study over real peers behind a hub, with a process for each site."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd


def analyze(folder: Path, study: dict[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """Returns the analyses of results.json, which must be the same bytes at every site."""
    program, study_file = os.environ["P2PNODE_BIN"], folder / "study.yaml"
    study_file.write_text(json.dumps({"name": "check", "sites": len(files), **study}))

    with ExitStack() as stack:

        def start(name: str, *args: object) -> "subprocess.Popen[str]":
            peer = ["--name", name, "--dir", folder / name, "--static", "--stop-with-stdin"]
            process = subprocess.Popen(
                [program, *map(str, (*args, *peer))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if name == "hub" else subprocess.DEVNULL,
                stderr=stack.enter_context((folder / f"{name}.log").open("w")),
                text=True,
            )
            return stack.enter_context(process)  # which closes its input, and so stops it

        hub = start("hub", "--json")
        assert hub.stdout
        address = json.loads(hub.stdout.readline())["addrs"][0]
        names = [f"s{i}" for i in range(len(files))]
        command = ["analyze", study_file, "--bootstrap", address]
        sites = [
            start(name, *command, "--data", file, "-o", folder / f"{name}-report")
            for name, file in zip(names, files, strict=True)
        ]
        texts = set()
        for name, site in zip(names, sites, strict=True):
            site.wait(timeout=600)
            results = folder / f"{name}-report" / "results.json"
            assert results.exists(), (folder / f"{name}.log").read_text()
            texts.add(results.read_bytes())
    assert len(texts) == 1, "the sites' results differ"
    analyses: dict[str, Any] = json.loads(texts.pop())["analyses"]
    return analyses


def deal(folder: Path, rows: pd.DataFrame, sites: int) -> list[Path]:
    """Writes a file for each site, and gives row i to site i mod sites."""
    files = [folder / f"s{i}.csv" for i in range(sites)]
    for i, file in enumerate(files):
        rows.iloc[i::sites].to_csv(file, index=False)
    return files


def predict(model: Path, data: Path, *, probabilities: bool) -> pd.DataFrame:
    """Returns the table that `p2pnode predict` writes."""
    out = model.with_suffix(".predicted.csv")
    flags = ["--probabilities"] if probabilities else []
    command = [os.environ["P2PNODE_BIN"], "predict", *flags, str(model), str(data), "-o", str(out)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return pd.read_csv(out)
