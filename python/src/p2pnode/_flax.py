"""The adapter for the modules of Flax NNX."""

from __future__ import annotations

from typing import Any

from flax import nnx

from ._tensors import Bytes, Role, Slot, Weights
from ._trees import ArraySlot


class _Variable(ArraySlot):
    def __init__(self, name: str, variable: Any) -> None:
        super().__init__(name, variable.get_value())
        self._variable = variable
        roles = {nnx.Param: Role.TRAINED, nnx.BatchStat: Role.STATISTIC, nnx.RngState: Role.LOCAL}
        self.role = next((roles[k] for k in roles if isinstance(variable, k)), Role.BUFFER)

    def write(self, data: Bytes) -> None:
        super().write(data)
        self._variable.set_value(self.value)


class Graph(Weights):
    def __init__(self, model: Any) -> None:
        slots: dict[str, Slot] = {}
        self._state = nnx.state(model)
        for path, variable in nnx.to_flat_state(self._state):
            name = "/".join(map(str, path))
            if not isinstance(variable, nnx.Variable):
                raise TypeError(f"{name!r} is a bare array: wrap it in nnx.Param or nnx.Variable")
            if variable.get_value() is not None:
                slots[name] = _Variable(name, variable)
        super().__init__(model, slots)

    def commit(self) -> Weights:
        nnx.update(self.model, self._state)
        return Graph(self.model)
