"""Which adapter a model needs."""

from __future__ import annotations

from ._tensors import Model, Slot, Weights
from ._trees import Tree, is_a


def weights_of(model: Model, as_given: bool = False) -> Weights:
    """With ``as_given``, names keep the prefixes of wrappers and only PyTorch tells roles."""
    # On its PyTorch backend, a Keras layer is a module too.
    if is_a(model, "keras", "Layer"):
        from ._keras import Layers

        return Layers(model)
    if is_a(model, "torch.nn", "Module"):
        from ._torch import Module

        return Module(model, as_given)
    if is_a(model, "flax.nnx", "Module"):
        from ._flax import Graph

        return Graph(model)
    return Tree(model, as_given)


def slots(model: Model) -> dict[str, Slot]:
    return weights_of(model).slots
