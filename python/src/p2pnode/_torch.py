"""PyTorch tensors as slots. Imported only once the program has imported PyTorch itself."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import torch

from ._tensors import Bytes, Form, Slot, form_of, unsupported


class TorchSlot(Slot):
    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self._name, self._tensor = name, tensor

    @property
    def identity(self) -> Hashable:
        t = self._tensor
        if self._flaw() or t.numel() == 0:
            return self._name
        return (t.device, t.data_ptr(), t.shape, t.stride(), t.dtype)

    @property
    def form(self) -> Form:
        if flaw := self._flaw():
            raise unsupported(self._name, flaw)
        t = self._tensor
        return form_of(self._name, str(t.dtype).removeprefix("torch."), t.shape)

    @property
    def trainable(self) -> bool | None:
        if not isinstance(self._tensor, torch.nn.Parameter):
            return None
        return bool(self._tensor.requires_grad)

    def _flaw(self) -> str | None:
        t = self._tensor
        if torch.nn.parameter.is_lazy(t):
            return "has no shape until its lazy module has run once"
        if t.is_meta:
            return "is on the meta device"
        if t.layout != torch.strided:
            return f"has layout {t.layout}"
        return None

    def read(self) -> Bytes:
        if self._tensor.numel() == 0:
            return np.empty(0, np.uint8)
        dense = self._tensor.detach().cpu().contiguous()
        # A contiguous tensor of one element may still have any stride, which view refuses.
        # NumPy has no BF16, so the view as bytes is taken on PyTorch's side.
        data: Bytes = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
        return data

    def write(self, data: Bytes) -> None:
        t = self._tensor.detach()
        if t.numel() == 0:
            return
        values = torch.from_numpy(data).view(t.dtype).reshape(t.shape)
        # An expanded tensor, such as a buffer of position IDs, holds each value once, and
        # copy_ refuses to write it several times.
        once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in t.stride())
        t[once].copy_(values[once])
