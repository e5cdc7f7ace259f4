"""The adapter for arrays in dicts, lists, tuples and JAX's other pytrees."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from ._tensors import (
    Bytes,
    Model,
    Slot,
    Weights,
    bytes_of,
    little_endian,
    same_items,
    span_of,
    unsupported,
)

_STATISTICS = ("*running_mean", "*running_var", "*moving_mean*", "*moving_variance*")


def statistics(names: Iterable[str]) -> list[str]:
    """What the peer takes for buffers when it is told of none."""
    return [name for name in names if any(fnmatchcase(name, it) for it in _STATISTICS)]


def is_a(value: object, module: str, kind: str) -> bool:
    """A program that holds a library's objects has imported it; no other should pay for that."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # which NumPy spells anew each time


class ArraySlot(Slot):
    """An array of NumPy or JAX. One that cannot be written is replaced, in ``value``."""

    _memory: Bytes | None = None

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        self.live = isinstance(value, np.ndarray) and value.flags.writeable

    @property
    def identity(self) -> Hashable:
        if not self.live or self.value.size == 0:
            return id(self)
        return (self.value.ctypes.data, self.value.shape, self.value.strides, self.value.dtype)

    def span(self) -> tuple[int, int] | None:
        value = self.value
        if not isinstance(value, np.ndarray) or value.size == 0:
            return None
        return span_of(value.ctypes.data, value.shape, value.strides, value.itemsize)

    def state(self) -> Hashable:
        value = self.value
        if type(value) is not np.ndarray:
            return None
        return value.shape, value.strides, value.dtype, value.flags.writeable

    def pin(self) -> None:
        value = self.value
        if value.flags.c_contiguous and value.dtype.kind in "fiubc" and value.dtype.isnative:
            self._memory = self.read()

    def describe(self) -> tuple[str, tuple[int, ...]]:
        value = self.value
        plain = isinstance(value, np.ndarray | np.generic) and not np.ma.isMaskedArray(value)
        if not plain and not is_a(value, "jax", "Array"):
            raise unsupported(self.name, f"is a {type(value).__name__}, not a plain array")
        return _name_of(value.dtype), tuple(value.shape)

    def read(self) -> Bytes:
        return bytes_of(np.asarray(self.value)) if self._memory is None else self._memory

    def write(self, data: Bytes) -> None:
        if self._memory is not None:
            self._memory[:] = data
            return
        old = self.value
        values = data.view(little_endian(old.dtype)).reshape(old.shape)
        if self.live:
            np.copyto(old, values)
        elif is_a(old, "jax", "Array"):
            self.value = sys.modules["jax"].device_put(
                values, old.sharding if old.committed else None
            )
        else:
            self.value = values if isinstance(old, np.ndarray) else values[()]


class Tree(Weights):
    """Names are paths, joined by slashes. Containers are changed in place where they can be."""

    def __init__(self, model: Model, as_given: bool = False) -> None:
        if _children(model) is None:
            raise TypeError(
                "a model is a module of PyTorch, Keras or Flax, or arrays in dicts, lists or "
                f"another pytree, not a {type(model).__name__}"
            )
        super().__init__(model, {})
        self._as_given = as_given
        self._containers: list[tuple[Any, dict[Any, Any]]] = []
        self._rebuild = self._add(model, "")

    def buffers(self, names: Iterable[str]) -> list[str] | None:
        flax = {name for name in self.slots if "batch_stats" in name.replace(".", "/").split("/")}
        if self._as_given or not flax:
            return None
        return [n for n in names if n in flax or statistics([n])]

    def commit(self) -> Weights:
        return Tree(self._rebuild(), self._as_given)

    def _has_same_tensors(self) -> bool:
        return all(same_items(_children(node) or {}, had) for node, had in self._containers)

    def _add(self, node: Any, name: str) -> Callable[[], Any]:
        """Add a node's slots, and return what gives the node with their present values."""
        children = _children(node)
        if children is None:
            return self._add_leaf(node, name)
        parts = {}
        self._containers.append((node, children))
        for key, child in children.items():
            if not isinstance(key, str | int) or key == "__metadata__":
                raise TypeError(f"{key!r} cannot name a tensor: use another string")
            if child is not None:
                parts[key] = self._add(child, f"{name}/{key}" if name else str(key))

        def rebuild() -> Any:
            now = {key: part() for key, part in parts.items()}
            changed = {key: child for key, child in now.items() if child is not children[key]}
            return _replace(node, children, changed) if changed else node

        return rebuild

    def _add_leaf(self, leaf: Any, name: str) -> Callable[[], Any]:
        if name in self.slots:
            raise TypeError(f"two tensors would both be called {name!r}: rename one")
        if is_a(leaf, "torch", "Tensor"):
            from ._torch import TorchSlot

            self.slots[name] = TorchSlot(name, leaf)
            return lambda: leaf
        slot = self.slots[name] = ArraySlot(name, leaf)
        return lambda: slot.value


def _children(node: Any) -> dict[Any, Any] | None:
    """What a container holds, or None for a leaf."""
    if type(node) is np.ndarray:
        return None
    if isinstance(node, Mapping):
        return dict(node)
    if isinstance(node, list | tuple):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    if (jax := sys.modules.get("jax")) is None or jax.tree_util.all_leaves([node]):
        return None
    pairs, _ = jax.tree_util.tree_flatten_with_path(node, lambda child: child is not node)
    return {jax.tree_util.keystr(path).strip(".[]'"): child for path, child in pairs}


def _replace(node: Any, children: dict[Any, Any], changed: dict[Any, Any]) -> Any:
    if isinstance(node, MutableMapping | list):
        for key, child in changed.items():
            node[key] = child
        return node
    children = children | changed
    kind: Any = type(node)
    if isinstance(node, Mapping):
        return kind(children)
    if isinstance(node, tuple):
        return getattr(kind, "_make", kind)(children.values())
    shape = sys.modules["jax"].tree_util.tree_structure(node, lambda child: child is not node)
    return shape.unflatten(children.values())
