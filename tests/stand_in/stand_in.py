"""An accelerator for torch that computes on the CPU. With this folder on PYTHONPATH, `torch:standin` is a side.

Like CUDA, it has no histograms, mixes with no CPU tensor, and reports a fault only when it is waited for.
"""

import os

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class Backend(torch.utils.backend_registration._DummyBackendModule):
    fault = None
    is_sticky = False

    def __init__(self):
        self.imported_in = os.getpid()
        self.was_asked_there = False

    def is_available(self):
        self.was_asked_there |= os.getpid() == self.imported_in
        return True

    def get_device_name(self, device):
        return "Stand-in"

    def synchronize(self):
        if fault := self.fault:
            self.fault = fault if self.is_sticky else None
            raise RuntimeError(fault)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device="standin:0", **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        kwargs = dict(kwargs or {})
        if "histogram" in operator.name():
            raise NotImplementedError(f"Could not run '{operator.name()}' on the stand-in")
        if operator is not aten.copy_.default and any(map(_is_on_cpu, tree_leaves((args, kwargs)))):
            raise RuntimeError("Expected all tensors to be on the same device")
        leaves = getattr(kwargs.get("device"), "type", None) == "cpu"
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        held_args, held_kwargs = tree_map_only(cls, lambda x: x.held, (args, kwargs))
        result = operator(*held_args, **held_kwargs)
        if operator._schema.is_mutable:
            return kwargs.get("out", args[0])
        return result if leaves else tree_map_only(torch.Tensor, cls, result)

    def numpy(self, force):
        return self.cpu().numpy(force=force)


def _is_on_cpu(value):
    return isinstance(value, torch.Tensor) and value.device.type == "cpu" and value.ndim > 0


def _allocating(allocate):
    return lambda *shape, dtype=None, **_: OnDevice(allocate(*shape, dtype=dtype, device="cpu"))


def register():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("standin", Backend())
    torch.library.impl("aten::empty.memory_format", "privateuseone", _allocating(torch.empty))
    torch.library.impl("aten::empty_strided", "privateuseone", _allocating(torch.empty_strided))
