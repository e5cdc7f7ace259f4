"""Train a classifier with differential privacy for each row, and one noise shared by all sites.

Opacus gives each row's gradient. p2pnode draws the samples, adds the noise and keeps the accounts.

    python train.py                   # prints the address that the others need
    python train.py ADDR              # in two more terminals
"""

import sys

import torch
from opacus import GradSampleModule
from torch import nn

import p2pnode

ROUNDS, STEPS_IN_ROUND, CLIP = 5, 10, 1.0


def clipped_sum(
    model: nn.Module, inputs: torch.Tensor, labels: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The sum of the rows' gradients, each cut to the norm CLIP over all parameters together."""
    if len(inputs) == 0:
        return {name: torch.zeros_like(p) for name, p in model.named_parameters()}
    model.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels, reduction="sum").backward()
    # In float64, the sum's rounding is too small to take a row past the clip.
    rows = {name: p.grad_sample.double() for name, p in model.named_parameters()}
    norms = torch.cat([g.flatten(1) for g in rows.values()], dim=1).norm(dim=1)
    # A row whose gradient is not finite adds nothing. An error would tell that it is there.
    factors = (CLIP / norms.clamp(min=CLIP)).nan_to_num(0)
    return {name: torch.tensordot(factors, g.nan_to_num(0, 0, 0), 1) for name, g in rows.items()}


def main() -> None:
    inputs = torch.randn(2000, 4)  # this site's rows
    labels = (inputs[:, 0] > inputs[:, 1]).long()
    network = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
    model = GradSampleModule(network, loss_reduction="sum")

    with p2pnode.join(
        "private",
        model,
        peers=3,
        bootstrap=sys.argv[1:],
        epsilon=1,
        sampling_rate=0.1,
        steps=ROUNDS * STEPS_IN_ROUND,
    ) as job:
        for _ in job.rounds(ROUNDS):
            for _ in range(STEPS_IN_ROUND):
                rows = job.sample(len(inputs))
                try:
                    total = job.noisy_sum(clipped_sum(model, inputs[rows], labels[rows]), clip=CLIP)
                except p2pnode.MissedError:
                    break  # the round brings this site up to date
                with torch.no_grad():
                    for name, p in model.named_parameters():
                        # 600 is a guess at the rows in a step. Their true number is private.
                        p -= 2 * torch.from_numpy(total[name]) / 600
            job.average(model, samples=1)

        # This score is exact, so it stays at the site.
        accuracy = (model(inputs).argmax(1) == labels).float().mean()
        print(f"accuracy {accuracy:.1%} at epsilon {job.privacy['epsilon']:.3f}")


if __name__ == "__main__":
    main()
