"""Fourier transforms, whole and short-time."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import as_ints
from opdiff.ops.families.common.rows import Call, defined_as, entry, for_each, row, tensors
from opdiff.ops.families.shapes.creation import result_type
from opdiff.ops.inputs import Within
from opdiff.ops.late import Tensor, torch

_OPPOSITE: dict[str, Any] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transformed(kind: str, x: Array, s: Any, axes: Any, norm: str) -> Array:
    """numpy's transform over any axes. It has the Hermitian pair for one axis only."""
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if kind == "hfft":
        return np.fft.irfftn(x.conj(), s, axes, _OPPOSITE[norm])
    if kind == "ihfft":
        return np.fft.rfftn(x, s, axes, _OPPOSITE[norm]).conj()
    return getattr(np.fft, f"{kind}n")(x, s, axes, norm)


def _ints(value: Any) -> list[int] | None:
    return None if value is None else as_ints(value)


@for_each("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
def _transforms(kind: str) -> None:
    """The entries for one kind of transform, over one, two and any number of axes."""

    def one(x: Tensor, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Tensor:
        return getattr(torch.fft, kind)(x, n, -1 if axis is None else axis, norm)

    def two(x: Tensor, s: Any = None, axes: Any = (-2, -1), norm: str = "backward") -> Tensor:
        return many(x, s, axes, norm) if axes is None else getattr(torch.fft, f"{kind}2")(x, s, axes, norm)

    def many(x: Tensor, s: Any = None, axes: Any = None, norm: str = "backward") -> Tensor:
        return getattr(torch.fft, f"{kind}n")(x, _ints(s), _ints(axes), norm)

    of_one, of_many = getattr(np.fft, kind), partial(_transformed, kind)
    example = tensors([4, 6], dtype="float32" if kind in ("rfft", "ihfft") else "complex64")
    for suffix, call, definition in (("", one, of_one), ("2", two, of_many), ("n", many, of_many)):
        source = f"torch.fft.{kind}{suffix}(x, {'s, axes' if suffix else 'n, axis'}, norm)"
        row(f"fft.{kind}{suffix}", call, source, like=definition, example=example)


@for_each("fftfreq", "rfftfreq")
def _frequencies(name: str) -> None:
    @entry(f"fft.{name}", definition=lambda n, d: getattr(np.fft, name)(n, d), example="9, 0.3")
    def frequencies(n: int, d: float = 1.0, dtype: Any = None, **placement: Any) -> Tensor:
        return getattr(torch.fft, name)(n, d, dtype=result_type(dtype, placement))


@for_each("fftshift", "ifftshift")
def _shifts(name: str) -> None:
    @entry(f"fft.{name}", like=getattr(np.fft, name), example=tensors([3, 5]))
    def shift(x: Tensor, axes: Any = None) -> Tensor:
        return getattr(torch.fft, name)(x, _ints(axes))


# Frames lie along the last axis, or with axis=0 along the first, and each frame's elements beside it.


def _first_or_last(axis: int) -> None:
    if axis not in (0, -1):
        raise NoTwin("frames lie along axis 0 or -1")


@entry("signal.frame", example='Tensor([2, 9],"float32"), 4, 2')
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    _first_or_last(axis)
    return x.unfold(axis, frame_length, hop_length).movedim(-1, 1 if axis == 0 else -2)


@entry("signal.overlap_add", example='Tensor([2, 4, 3],"float32"), 2')
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    _first_or_last(axis)
    frames = x.movedim((0, 1), (-1, -2)) if axis == 0 else x
    length, count = frames.size(-2), frames.size(-1)
    places = torch.arange(length)[:, None] + hop_length * torch.arange(count)
    signal = frames.new_zeros(*frames.shape[:-2], (count - 1) * hop_length + length)
    return signal.index_add(-1, places.flatten(), frames.flatten(-2)).movedim(-1, axis)


def _short_time(x: Array, n_fft: int, window: Any, onesided: bool | None, call: Call) -> Array:
    window = np.ones(call.win_length or n_fft) if window is None else window
    window = np.pad(window, ((spare := n_fft - len(window)) // 2, spare - spare // 2))
    x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], call.pad_mode) if call.center else x
    frames = sliding_window_view(x, n_fft, -1)[..., :: call.hop_length or n_fft // 4, :] * window
    transform = np.fft.rfft if (np.isrealobj(frames) if onesided is None else onesided) else np.fft.fft
    return transform(frames, norm="ortho" if call.normalized else None).swapaxes(-1, -2)


@entry("signal.stft Tensor.stft", example='Tensor([2, 24],"float32"), 8, window=Tensor([8],"float32")')
@defined_as(_short_time)
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    return torch.stft(x, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided, True)


@entry("signal.istft Tensor.istft", window=Within(0.5, 1.5), example='Tensor([2, 5, 6],"complex64"), 8')
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    return torch.istft(
        x, n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex
    )
