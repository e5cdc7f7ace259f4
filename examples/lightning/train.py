"""Fit y = 3x + 1 with Lightning, at two sites that have different rows.

python train.py          # prints the address that the other needs
python train.py ADDR
"""

import sys

import lightning
import torch

import p2pnode  # added


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(1, 1)

    def training_step(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.linear(x), 3 * x + 1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


bootstrap = sys.argv[1:]
data = torch.utils.data.DataLoader(torch.randn(300 if bootstrap else 100, 1), batch_size=20)
model = Line()
federate = p2pnode.lightning.Federate("lightning-line", peers=2, bootstrap=bootstrap)  # added
trainer = lightning.Trainer(
    max_epochs=5, callbacks=[federate], logger=False, enable_checkpointing=False
)
trainer.fit(model, data)
print(f"y = {model.linear.weight.item():.4f} x + {model.linear.bias.item():.4f}")
