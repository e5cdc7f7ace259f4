"""The adapter for Keras 3, on any backend."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from ._tensors import Bytes, Role, Slot, Weights, bytes_of


class _Variable(Slot):
    live = False  # inside a stateless scope, an assignment is lost

    def __init__(self, variable: Any, role: Role) -> None:
        self.name, self.role, self._variable = variable.path, role, variable

    def describe(self) -> tuple[str, tuple[int, ...]]:
        return self._variable.dtype, tuple(self._variable.shape)

    def read(self) -> Bytes:
        return bytes_of(
            np.asarray(keras.ops.convert_to_numpy(self._variable), self._variable.dtype)
        )

    def write(self, data: Bytes) -> None:
        self._variable.assign(data.view(self._variable.dtype).reshape(self._variable.shape))


class Layers(Weights):
    """Keras numbers layers as a process makes them, so a job names weights by their position."""

    def __init__(self, model: Any) -> None:
        if not model.built:
            raise TypeError("the Keras model has no weights yet: call it once, or give it an Input")
        layers = model._flatten_layers()
        updated = {id(v) for it in layers if it.trainable for v in it._non_trainable_variables}
        slots: dict[str, Slot] = {}
        for position, variable in enumerate(model.weights):
            if variable.trainable:
                role = Role.TRAINED
            # enable_lora freezes these two inside a layer that is still trained.
            elif id(variable) in updated and variable.name not in ("kernel", "embeddings"):
                role = Role.STATISTIC
            else:
                role = Role.FROZEN
            # A weight that was given no name is numbered too.
            label = variable.name.rstrip("_0123456789")
            slots[f"{position:04}.{label}"] = _Variable(variable, role)
        super().__init__(model, slots)

    def commit(self) -> Weights:
        return Layers(self.model)
