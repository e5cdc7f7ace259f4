"""Runs the LoRA example at three sites, together and alone, and measures loss, memory and disk.

It needs Linux, Go, and the texts below. It fails if training together is not the best, or if a
peer takes 60 MB of memory or 5 MB of disk.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import peft
import torch
import transformers

EXAMPLE = Path(__file__).parents[2] / "examples" / "lora" / "train.py"
BASE, BLOCK, HELD_OUT = "distilbert/distilgpt2", 64, 16  # the last in blocks of each text
MEMORY, DISK = 60e6, 5e6


def texts() -> dict[str, str]:
    go = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip())
    return {
        "law": Path("/usr/share/common-licenses/GPL-3").read_text(),
        "manual": "\n".join(topics[topic] for topic in ("compound", "types")),
        "code": (go / "src" / "go" / "parser" / "parser.go").read_text(),
    }


def disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


def train(work: Path, label: str, sites: list[str]) -> list[tuple[int, int]]:
    """Each peer's peak memory and disk. The adapters are left in LABEL-SITE."""
    with contextlib.ExitStack() as running:
        peers, trainers, bootstrap = [], [], []
        folders = [work / f"{label}-{site}-peer" for site in sites]
        for site, folder in zip(sites, folders, strict=True):
            command = [os.environ["P2PNODE_BIN"], "--json", "--stop-with-stdin", "--dir", folder]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            peers.append(running.enter_context(subprocess.Popen(command + bootstrap, **pipes)))
            bootstrap = ["--bootstrap", json.loads(peers[-1].stdout.readline())["addrs"][0]]
            flags = [work / f"{site}.txt", "-o", work / f"{label}-{site}", f"--sites={len(sites)}"]
            env = os.environ | {"P2PNODE_DIR": str(folder), "OMP_NUM_THREADS": "1"}
            command = [sys.executable, EXAMPLE, *flags]
            trainers.append(subprocess.Popen(command, env=env, stdout=sys.stderr))
            running.callback(trainers[-1].kill)
        most = [0] * len(sites)
        while (ends := {trainer.poll() for trainer in trainers}) != {0}:
            if ends - {0, None}:
                sys.exit("a site failed")
            most = [max(seen, disk(folder)) for seen, folder in zip(most, folders, strict=True)]
            time.sleep(0.1)
        statuses = [Path(f"/proc/{peer.pid}/status").read_text() for peer in peers]
        memory = [1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses]
        return list(zip(memory, most, strict=True))


@torch.no_grad()
def report(label: str, model: torch.nn.Module, held_out: list[torch.Tensor]) -> float:
    losses = [model.eval()(input_ids=blocks, labels=blocks).loss.item() for blocks in held_out]
    mean = sum(losses) / len(losses)
    print(f"{label:14}", *(f"{loss:7.3f}" for loss in (*losses, mean)), flush=True)
    return mean


def main(work: Path) -> bool:
    tokenizer, held_out = transformers.AutoTokenizer.from_pretrained(BASE), {}
    for site, text in texts().items():
        tokens = tokenizer(" ".join(text.split()), verbose=False)["input_ids"]
        (work / f"{site}.txt").write_text(tokenizer.decode(tokens[: -BLOCK * HELD_OUT]))
        held_out[site] = torch.tensor(tokens[-BLOCK * HELD_OUT :]).view(HELD_OUT, BLOCK)
    sites, blocks = list(held_out), list(held_out.values())

    def score(label: str, folder: str) -> float:
        return report(label, peft.AutoPeftModelForCausalLM.from_pretrained(work / folder), blocks)

    jobs = [("together", sites), *(("alone", [site]) for site in sites)]
    with ThreadPoolExecutor() as pool:
        costs, *_ = pool.map(lambda job: train(work, *job), jobs)
    for site, (memory, stored) in zip(sites, costs, strict=True):
        print(f"{site}'s peer: {memory / 1e6:.1f} MB of memory, {stored / 1e6:.1f} MB of disk")
    adapters = {(work / f"together-{s}" / "adapter_model.safetensors").read_bytes() for s in sites}
    print(f"distinct adapters: {len(adapters)}")
    print(f"{'held-out loss':14}", *(f"{name:>7}" for name in (*sites, "all")))
    report("base", transformers.AutoModelForCausalLM.from_pretrained(BASE), blocks)
    together = score("together", f"together-{sites[0]}")
    alone = [score(f"{site} alone", f"alone-{site}") for site in sites]
    frugal = all(memory < MEMORY and stored < DISK for memory, stored in costs)
    return len(adapters) == 1 and together < min(alone) and frugal


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(folder)) else "a limit was missed")
