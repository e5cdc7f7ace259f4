"""A callback for ``fit`` of Keras 3."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import keras

from ._callback import Follower

__all__ = ["Federate"]


class Federate(Follower, keras.callbacks.Callback):  # type: ignore[misc]
    """Trains as one site of a job: ``model.fit(..., callbacks=[Federate("study", peers=3)])``."""

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if model.built and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        self._accumulated = model.optimizer.gradient_accumulation_steps or 1
        epochs = self.params["epochs"]
        steps = (self.params["steps"] or math.inf) * epochs / self._accumulated
        position = self._begin(model, {"optimizer": _Variables(model.optimizer)}, steps, epochs)
        self._batches, self._epoch = position.step * self._accumulated, position.epoch
        if position.epoch:
            model._initial_epoch = position.epoch  # as BackupAndRestore does

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._batch, self._counted = epoch, -1, 0

    # Not at the epoch's end: validation comes before that, and would score the site's own model.
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.params["steps"]:  # steps_per_execution may overshoot
            batch = min(batch, self.params["steps"] - 1)
        self._batches, self._batch = self._batches + batch - self._batch, batch
        ends = batch + 1 == self.params["steps"]
        # Counting is slow on JAX, and so is put off, but validation resets the count.
        if ends or not self.params["steps"] or self._due(self._step, False):
            self._count()
            self._pass(ends)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """A data set of unknown length shows its end only here."""
        if not self.params["steps"] and self._step > self._position.step:
            self._pass(ends=True)

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None
        self._end(self.model, self._step, self._epoch + 1)

    @property
    def _step(self) -> int:
        return int(self._batches // self._accumulated)

    def _count(self) -> None:
        """Of all that a callback can see, only the mean of the loss knows each batch's size."""
        if self._samples is not None:
            return
        loss = next((metric for metric in self.model.metrics if metric.name == "loss"), None)
        counted = 0 if loss is None else int(keras.ops.convert_to_numpy(loss.count))
        if not counted:
            raise ValueError("this model's train_step does not count examples: give samples=")
        self._seen, self._counted = self._seen + counted - self._counted, counted

    def _pass(self, ends: bool) -> None:
        if self._due(self._step, ends):
            self._round(self.model, self._step, self._epoch + ends)
            self.model.stop_training |= self._over


class _Variables:
    """An optimizer as a part of the site's own state."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def state_dict(self) -> dict[str, Any]:
        return {"values": [keras.ops.convert_to_numpy(it) for it in self._optimizer.variables]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for variable, value in zip(self._optimizer.variables, state["values"], strict=True):
            variable.assign(value)
