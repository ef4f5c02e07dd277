"""Read what the frameworks write. The functions that import one run in its worker."""

import codecs
import json
import operator
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from opdiff import dtypes, nests

_TORCH_BUILDERS = ("_rebuild_tensor_v2", "_rebuild_parameter", "_rebuild_sparse_tensor")
_TORCH_PARTS = {
    *(f"torch._utils.{name}" for name in _TORCH_BUILDERS),
    *(f"torch.{name}" for name in ("Size", "device", "serialization._get_layout", *dtypes.NAMES)),
}


class ArraysOnly(pickle.Unpickler):
    """`paddle.load` would call whatever a file names. This knows only what is written for arrays."""

    def find_class(self, module: str, name: str) -> Any:
        known = {
            "numpy.ndarray": None,
            "numpy.dtype": _numbers_only,
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
            "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype).reshape(()),
            "numpy.core.numeric._frombuffer": _from_buffer,
            "collections.OrderedDict": OrderedDict,
            "_codecs.encode": lambda text, _: codecs.encode(text, "latin1"),
            "builtins.bytes": lambda: b"",
            "builtins.tuple": lambda named: named[1],  # Paddle stores a Tensor with its name
            "builtins.eval": lambda _, scope: scope["data"],  # and a DenseTensor as eval("data", {...})
        }
        place = f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins")
        if place not in known:
            raise pickle.UnpicklingError(f"it holds more than tensors ({place}), and is not run")
        return known[place]


class _TensorsOnly(ArraysOnly):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _TORCH_PARTS:
            return super().find_class(module, name)
        part = pickle.Unpickler.find_class(self, module, name)
        return (lambda *args: part(*args)) if callable(part) else part  # a pickle can alter what it is given


def _numbers_only(name: str, *options: Any) -> np.dtype[Any]:
    if np.dtype(name).hasobject:
        raise pickle.UnpicklingError("it holds Python objects, and is not run")
    return np.dtype(name, *map(bool, options))


def _from_buffer(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> dtypes.Array:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def torch_file(path: str) -> dict[str, Any]:
    """Each leaf, under its place and whether it is None, in JSON. Text and dtypes are left out."""
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # that reader knows neither numpy's arrays nor pickle's protocol 4
        with open(path, "rb") as file:
            if file.read(4) != b"PK\x03\x04":  # the older format gives a pickle more ways to act
                raise ValueError("it holds more than tensors, and is not run") from None
        reader = SimpleNamespace(__name__="", Unpickler=_TensorsOnly)
        content = torch.load(path, map_location="cpu", weights_only=False, pickle_module=reader)
    return {
        json.dumps([i, place, x is None]): 0 if x is None else x
        for i, (place, x) in enumerate(nests.leaves(content))
        if not isinstance(x, str | bytes | torch.dtype | torch.device)
    }


def paddle_binary_file(path: str) -> dict[str, Any]:
    """As `torch_file`, for a file that is known not to be a pickle."""
    import paddle

    array = np.array(paddle.load(path))
    if not Path(path).read_bytes().endswith(array.tobytes()):  # Paddle pads a short file from memory
        raise ValueError("it is cut off, or holds more than one tensor")
    bits = array.dtype == "uint16"
    return {json.dumps([0, [], False]): paddle.to_tensor(array) if bits else array}


def backward_edges(api: str, /, *args: Any, **kwargs: Any) -> Any:
    """For each edge of the call's last backward node: the position of its input, -1 for none, -2 for another node."""
    import torch

    tensors = [x for _, x in nests.leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
    edge = torch.autograd.graph.get_gradient_edge
    nodes = {edge(x).node: i for i, x in enumerate(tensors) if x.requires_grad}
    result = operator.attrgetter(api.removeprefix("torch."))(torch)(*args, **kwargs)
    (last,) = {y.grad_fn for _, y in nests.leaves(result) if y.requires_grad}
    return np.array([-1 if node is None else nodes.get(node, -2) for node, _ in last.next_functions])
