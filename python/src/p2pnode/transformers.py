"""A callback for the ``Trainer`` of Hugging Face Transformers."""

from __future__ import annotations

import math
from typing import Any

from transformers import TrainerCallback

from ._callback import Follower

__all__ = ["Federate"]


class Federate(Follower, TrainerCallback):  # type: ignore[misc]
    """Trains as one site of a job: ``Trainer(..., callbacks=[Federate("study", peers=3)])``."""

    # Not before: resume_from_checkpoint overwrites weights that were loaded earlier.
    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if args.load_best_model_at_end:
            raise ValueError(
                "with load_best_model_at_end, each site would end with another round's model: "
                "turn it off"
            )
        if args.deepspeed:
            raise ValueError("DeepSpeed's own copy of the weights would undo each round: use FSDP")
        own = {"optimizer": parts["optimizer"], "scheduler": parts["lr_scheduler"]}
        position = self._begin(parts["model"], own, state.max_steps, state.num_train_epochs)
        state.global_step = position.step
        self._epoch_size = _examples(parts["train_dataloader"], args)

    # Not later: evaluation and checkpoints, which follow, are to see the round's model.
    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._seen += args.train_batch_size * args.gradient_accumulation_steps
        if self._due(state.global_step, float(state.epoch).is_integer()):
            if not self._every:  # an epoch's last batch may be short
                self._seen = int(min(self._seen, self._epoch_size))
            self._round(parts["model"], state.global_step, 0)
        control.should_training_stop |= self._over

    def on_epoch_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """A data set of unknown length shows its end only here."""
        if not self._every and state.global_step > self._position.step:
            self._round(parts["model"], state.global_step, 0, control.should_training_stop)
        control.should_training_stop |= self._over

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._end(parts["model"], state.global_step, 0)


def _examples(loader: Any, args: Any) -> float:
    """This rank's share of an epoch."""
    try:
        return math.ceil(len(loader.dataset) / int(args.world_size))
    except (AttributeError, TypeError):
        return math.inf
