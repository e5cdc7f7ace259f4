"""Train a CNN with BatchNorm on Fashion-MNIST, together with other sites.

Three lines, marked below, are all that differs from training alone. The data is Debian's
dataset-fashion-mnist, or any folder with the same four IDX files.

    python train.py --site 0                      # prints the address that the others need
    python train.py --site 1 --bootstrap ADDR
    python train.py --site 2 --bootstrap ADDR
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

import p2pnode  # added


def read(folder: Path, part: str, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
    def idx(name: str, header: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images = idx("images-idx3", 16).reshape(-1, 1, 28, 28)[rows]
    labels = idx("labels-idx1", 8)[rows]
    return torch.from_numpy(images / np.float32(255)), torch.from_numpy(labels.astype(np.int64))


def make_model() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def train_one_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, labels: torch.Tensor
) -> None:
    model.train()
    for batch in torch.randperm(len(images)).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    model.eval()
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(500)])
    return (guesses == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--site", type=int, required=True, help="which share to train on, from 0")
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--bootstrap", help="the address that the first site prints")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rows", type=int, help="use only the first rows of the data")
    parser.add_argument("-o", "--output", type=Path, help="where to save the state dict")
    args = parser.parse_args()

    images, labels = read(args.data, "train", slice(args.site, args.rows, args.sites))
    held_out = read(args.data, "t10k", slice(args.rows))
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    job = p2pnode.join("fashion", model, peers=args.sites, bootstrap=args.bootstrap)  # added
    for epoch in range(args.rounds):
        train_one_epoch(model, optimizer, images, labels)
        job.average(model, samples=len(images))  # added
        print(f"round {epoch + 1}: accuracy {accuracy(model, *held_out):.1%}", flush=True)

    if args.output:
        torch.save(model.state_dict(), args.output)


if __name__ == "__main__":
    main()
