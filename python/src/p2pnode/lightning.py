"""A callback for the ``Trainer`` of Lightning."""

from __future__ import annotations

import math
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.utilities.data import extract_batch_size

from ._callback import Follower

__all__ = ["Federate"]


class Federate(Follower, Callback):  # type: ignore[misc]
    """Trains as one site of a job: ``Trainer(callbacks=[Federate("study", peers=3)])``."""

    # Not before: a checkpoint's weights and optimizers are in place only now.
    def on_train_start(self, trainer: Any, module: Any) -> None:
        if "DeepSpeed" in type(trainer.strategy).__name__:
            raise ValueError("DeepSpeed's own copy of the weights would undo each round: use FSDP")
        own = {f"optimizer.{i}": it for i, it in enumerate(trainer.optimizers)}
        own |= {f"scheduler.{i}": it.scheduler for i, it in enumerate(trainer.lr_scheduler_configs)}
        steps, epochs = trainer.estimated_stepping_batches, trainer.max_epochs
        position = self._begin(module, own, _bound(steps), _bound(epochs))
        # Lightning has no public way to go on from a step without a checkpoint of its own.
        progress = trainer.fit_loop.epoch_progress
        for counter in ("ready", "started", "processed", "completed"):
            setattr(progress.current, counter, position.epoch)
        loop = trainer.fit_loop.epoch_loop
        if module.automatic_optimization:
            counted = loop.automatic_optimization.optim_progress.optimizer.step
        else:
            counted = loop.manual_optimization.optim_step_progress
        counted.total.ready = counted.total.completed = position.step
        trainer.should_stop |= self._over

    # Not at the epoch's end: validation comes before that, and would score the site's own model.
    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._samples is None:
            self._seen += extract_batch_size(batch)
        ends = trainer.is_last_batch or index + 1 == trainer.num_training_batches
        if self._due(trainer.global_step, ends):
            self._round(module, trainer.global_step, trainer.current_epoch + ends)
        trainer.should_stop |= self._over

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._end(module, trainer.global_step, trainer.current_epoch)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._abandon()


def _bound(count: float | None) -> float:
    return math.inf if count is None or count < 0 else count
