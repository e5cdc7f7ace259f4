"""The adapter for PyTorch. Imported only once the program has imported PyTorch itself."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch

from ._tensors import Bytes, Role, Slot, Weights, digest, same_items, span_of, unsupported

# The attribute under which each wrapper keeps the user's module.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "AbstractGradSampleModule": "_module",
}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FSDP = "FullyShardedDataParallel"
# These two wrappers leave their own attribute out of state_dict().
_HIDDEN = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class TorchSlot(Slot):
    _memory: Bytes | None = None

    def __init__(self, name: str, tensor: Any, source: Any = None) -> None:
        """``source`` is the parameter or buffer that the tensor is a copy of."""
        self.name, self._tensor = name, tensor
        self.sharded = _sharded(tensor)
        self._source = tensor if source is None else source
        if isinstance(self._source, torch.nn.Parameter):
            self.role = Role.TRAINED if self._source.requires_grad else Role.FROZEN

    @property
    def identity(self) -> Hashable:
        return _place(self._source)

    def span(self) -> tuple[int, int] | None:
        t = self._tensor
        if _place(t) == id(t):
            return None
        width = t.element_size()
        return span_of(t.data_ptr(), t.shape, (step * width for step in t.stride()), width)

    def state(self) -> Hashable:
        t = self._tensor
        if type(t) not in _PLAIN or t.layout != torch.strided or t is not self._source:
            return None
        return t.data_ptr(), t.device, t.shape, t.stride(), t.dtype, t.requires_grad

    def pin(self) -> None:
        t = self._tensor
        converted = t.is_quantized or t.is_conj() or t.is_neg() or t.is_inference()
        if t.is_cpu and t.is_contiguous() and not converted:
            self._memory = self.read()

    @property
    def awkward(self) -> bool:
        """Whether load_state_dict would fail to write it."""
        t = self._tensor
        return bool(_flaw(t) or t.is_inference() or 0 in t.stride())

    def describe(self) -> tuple[str, tuple[int, ...]]:
        if flaw := _flaw(self._tensor):
            raise unsupported(self.name, flaw)
        return str(self._tensor.dtype).removeprefix("torch."), tuple(self._tensor.shape)

    def read(self) -> Bytes:
        if self._memory is not None:
            return self._memory
        t = self._tensor.detach()
        if t.numel() == 0:
            return np.empty(0, np.uint8)
        if _sharded(t):
            t = t.full_tensor()
        if t.is_quantized:
            t = t.dequantize()
        dense = t.cpu().resolve_conj().resolve_neg().contiguous()
        # A contiguous tensor of one element may still have any stride, which view refuses.
        # NumPy has no BF16, so the view as bytes is taken on PyTorch's side. Tensor.numpy would
        # forbid resizing the storage for ever, and observers of quantization do resize theirs.
        flat = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
        return np.from_dlpack(flat).view(np.uint8)

    def write(self, data: Bytes) -> None:
        if self._memory is not None and self._memory.flags.writeable:
            self._memory[:] = data
            torch.autograd.graph.increment_version(self._tensor)
            return
        if self._tensor.numel() == 0:
            return
        with torch.inference_mode() if self._tensor.is_inference() else torch.no_grad():
            t = self._tensor.detach()
            values = torch.from_numpy(data).view(t.dtype).reshape(t.shape)
            if _sharded(t):
                # Every rank has the values, so each cuts out its own part.
                cut = sys.modules["torch.distributed.tensor"].distribute_tensor
                values = cut(values, t.device_mesh, t.placements, src_data_rank=None).to_local()
                t = t.to_local()
            # An expanded tensor, such as a buffer of position IDs, holds each value once, and
            # copy_ refuses to write it several times.
            once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in t.stride())
            t[once].copy_(values[once])


class _ExtraState(Slot):
    """An entry that is not a tensor. It reads as bytes that are equal if the values are."""

    role = Role.OPAQUE

    def __init__(self, name: str, value: Any) -> None:
        self.name, self._value = name, value

    def describe(self) -> tuple[str, tuple[int, ...]]:
        return type(self._value).__name__, ()

    def read(self) -> Bytes:
        return np.frombuffer(repr(self._spell(self._value)).encode(), np.uint8)

    def write(self, data: Bytes) -> None:
        raise unsupported(self.name, "is not a tensor")

    def _spell(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return sorted((repr(key), self._spell(item)) for key, item in value.items())
        if isinstance(value, list | tuple):
            return [self._spell(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, torch.Tensor):
            slot = TorchSlot(self.name, value)
            return slot.describe(), digest(slot.read())
        return value.getvalue() if isinstance(value, io.BytesIO) else pickle.dumps(value, 4)


class Module(Weights):
    """The entries of state_dict(). Those that are copies go back through load_state_dict."""

    def __init__(self, model: Any, as_given: bool) -> None:
        super().__init__(model, {})
        self._as_given = as_given
        flattened = any(hasattr(it, "_fsdp_flattened") for it in model.parameters()) or any(
            type(it).__name__ == _FSDP for it in model.modules()
        )
        if flattened:
            _check_full(model)
        self._state = model.state_dict(keep_vars=True)
        modules = {_shown(path): it for path, it in model.named_modules(remove_duplicate=False)}
        owned = {
            _shown(path): tensor
            for tensors in (model.named_parameters, model.named_buffers)
            for path, tensor in tensors(remove_duplicate=False)
        }
        places = {_place(tensor) for tensor in owned.values()}
        for name, value in self._state.items():
            if isinstance(value, torch.Tensor):
                live, source = _place(value) in places, owned.get(name)
                slot: Slot = TorchSlot(name, value, source)
                slot.live = live
                if flattened and source is None:  # a part of one of FSDP's flat parameters
                    slot.role = Role.TRAINED
                elif slot.role is Role.UNKNOWN:
                    slot.role = _role(name, modules, owned)
            else:
                slot = _ExtraState(name, value)
            self.slots[name if as_given else _unwrapped(name, modules)] = slot

    def _has_same_tensors(self) -> bool:
        return same_items(self.model.state_dict(keep_vars=True), self._state)

    def commit(self) -> Weights:
        for slot in self.slots.values():
            if isinstance(slot, TorchSlot) and slot.live and slot.awkward:
                del self._state[slot.name]
        self.model.load_state_dict(self._state, strict=False)
        return Module(self.model, self._as_given)


def _check_full(model: Any) -> None:
    """Or else a rank's piece of a tensor would be taken for the whole."""
    if type(getattr(model, "_orig_mod", model)).__name__ != _FSDP:
        raise TypeError(f"give the outermost {_FSDP}, not a module in it, or use fully_shard")
    kind = model.get_state_dict_type(model)
    if kind.state_dict_type.name != "FULL_STATE_DICT" or kind.state_dict_config.rank0_only:
        raise TypeError(
            "this FSDP model's state_dict() is not whole at every rank: set its type to "
            "FULL_STATE_DICT without rank0_only, or use fully_shard"
        )


def _shown(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _HIDDEN)


def _unwrapped(name: str, modules: Mapping[str, Any]) -> str:
    parts, kept = name.split("."), []
    for depth, part in enumerate(parts):
        kinds = type(modules.get(".".join(parts[:depth]))).__mro__
        if not any(_WRAPPERS.get(kind.__name__) == part for kind in kinds):
            kept.append(part)
    return ".".join(kept)


def _role(name: str, modules: Mapping[str, Any], owned: Mapping[str, Any]) -> Role:
    """The role of a tensor that is not a parameter."""
    path = name.rpartition(".")[0]
    owner = modules.get(path)
    # bitsandbytes keeps a packed weight's scales under that weight's name.
    while owner is None and path:
        if isinstance(owned.get(path), torch.nn.Parameter) and not owned[path].requires_grad:
            return Role.FROZEN
        path = path.rpartition(".")[0]
    if isinstance(owner, torch.nn.modules.loss._Loss):
        return Role.LOSS_SETTING
    observer = getattr(owner, "activation_post_process", owner)
    if isinstance(observer, torch.ao.quantization.ObserverBase):
        # One that works by channel changes its shapes when it first runs.
        unrun = getattr(observer, "min_val", torch.zeros(1)).numel() == 0
        return Role.LOCAL if unrun else Role.STATISTIC
    return Role.STATISTIC if hasattr(owner, "track_running_stats") else Role.BUFFER


def _sharded(t: Any) -> bool:
    return isinstance(t, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _place(t: Any) -> Hashable:
    if _flaw(t) or _sharded(t) or t.numel() == 0 or t.data_ptr() == 0:
        return id(t)
    return (t.device, t.data_ptr(), t.shape, t.stride(), t.dtype)


def _flaw(t: Any) -> str | None:
    if torch.nn.parameter.is_lazy(t):
        return "has no shape until its lazy module has run once"
    if hasattr(t, "ds_id"):
        return "is partitioned by DeepSpeed"
    if t.is_meta:
        return "is on the meta device"
    if t.layout != torch.strided:
        return f"has layout {t.layout}"
    return None
