"""Rewrites tests/suite/arrays/reference.json: what NumPy and SciPy give for small empty, odd, tied and NaN inputs.

Run it in an environment that has both. Inputs are multiples of 1/8, which every float type holds exactly.
"""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import numpy as np
import scipy
from scipy import signal

Array = Any
# An operation's name, its inputs, its options, and its result.
Case = tuple[str, list[Array], dict[str, Any], Array]

RNG = np.random.default_rng(20)
SHAPES = [(7,), (3, 5), (2, 3, 4), (1,), (0,), (3, 0)]
PADDINGS: Final = ("edge", "reflect", "symmetric", "wrap")
SIDES: Final = ("left", "right")
OVERLAPS: Final = ("full", "same", "valid")


def draw(*shape: int) -> Array:
    return RNG.integers(-24, 24, shape) / 8


def spoil(x: Array) -> Array:
    """Puts in some of each special value."""
    return np.where(RNG.random(x.shape) < 0.3, RNG.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], x.shape), x)


def draw_complex(*shape: int) -> Array:
    return draw(*shape) + 1j * draw(*shape)


def axes_of(x: Array) -> list[int | None]:
    return [None, -1] if x.ndim == 1 else [None, 0, -1]


def shapes() -> Iterator[Case]:
    for start, stop, step in [(0, 5, 1), (3, -4, -2), (0.5, 2, 0.25), (4, 4, 1), (5, 0, 1), (-1, 0.1, 0.125)]:
        yield "arange", [], {"range": [start, stop, step]}, np.arange(start, stop, step)
    for x in (spoil(draw(*shape)) for shape in SHAPES):
        for axis in axes_of(x):
            yield "flip", [x], {"axis": axis}, np.flip(x, axis)
            yield "roll", [x], {"axis": axis, "shift": (shift := int(RNG.integers(-9, 9)))}, np.roll(x, shift, axis)
        yield "stack", [x, -x], {"axis": -2}, np.stack([x, -x], -2)
        yield "step_by", [x], {"step": 3}, x[..., ::3]
        yield "fftshift", [x], {}, np.fft.fftshift(x)
        yield "ifftshift", [x], {}, np.fft.ifftshift(x)
        yield "pad", [x], {"widths": [[1, 2]], "mode": "constant"}, np.pad(x, (1, 2), constant_values=1.5)
    for x, widths in [(draw(3), [[7, 8]]), (draw(1), [[2, 1]]), (spoil(draw(2, 4)), [[1, 0], [3, 5]])]:
        for mode in PADDINGS:
            yield "pad", [x], {"widths": widths, "mode": mode}, np.pad(x, widths, mode)
    for shape, picks, axis in [
        ((3, 5), (3, 7), 1),
        ((3, 5), (2, 1), 0),
        ((1, 4, 3), (2, 2, 3), 1),
        ((3, 5), (3, 0), 1),
    ]:
        x, indices = spoil(draw(*shape)), RNG.integers(0, shape[axis], picks)
        yield "take_along_axis", [x, indices], {"axis": axis}, np.take_along_axis(x, indices, axis)


def reductions() -> Iterator[Case]:
    for x in [draw(2, 3, 2, 5), np.where(np.arange(60).reshape(2, 3, 2, 5) == 7, np.nan, draw(2, 3, 2, 5))]:
        for axes, keep in [((0, 2), False), ((-1, 1, 2), True), ((0, 1, 2, 3), True), ((1,), True)]:
            for name in ["sum", "mean", "max", "var"]:
                yield name, [x], {"axes": axes, "keep": keep}, getattr(np, name)(x, axes, keepdims=keep)
    for x in [draw(3, 0, 2), draw(1, 3, 1), draw(5, 1, 2) + 1e6]:
        yield "sum", [x], {"axes": (0, 1), "keep": False}, x.sum((0, 1))
        yield "var", [x], {"axes": (0, 2), "keep": False, "ddof": 1}, x.var((0, 2), ddof=1)
    yield "sum", [(x := draw(2, 3))], {"axes": (), "keep": False}, x.sum(())
    for x in [*(draw(*shape) for shape in SHAPES), spoil(draw(9, 4)), spoil(draw(8, 3))]:
        for axis in axes_of(x):
            if x.size or axis is None:
                yield "median", [x], {"axis": axis}, np.median(x, axis)
            if x.size and not np.isinf(x).any():
                yield "quantiles", [x], {"axis": axis, "q": (q := [0, 0.3, 0.9, 1])}, np.quantile(x, q, axis)


def data() -> Iterator[Case]:
    for x in (spoil(draw(*shape).round()) for shape in [*SHAPES, (70,)]):
        mask = RNG.integers(0, 3, x.shape) * 100
        yield "masked_select", [x, mask], {}, x[mask != 0]
        yield "masked_select", [x, mask[..., :1].sum(-1)], {}, x[mask[..., :1].sum(-1) != 0]
        yield "flatnonzero", [x], {}, np.flatnonzero(x)
        yield "nonzero", [x], {}, np.stack(np.nonzero(x))
        yield "unique", [x], {}, np.unique(x)
        for side in SIDES:
            row = np.sort(spoil(draw(int(RNG.integers(0, 3)) * 9).round()))
            yield "searchsorted", [row, x], {"side": side}, np.searchsorted(row, x, side)
        yield "histogram", [x], {"bins": 5, "range": [-2, 3]}, np.histogram(x, 5, (-2, 3))[0]
        edges = np.array([-2, -1.5, 0, 0, 0.125, 2])
        yield "histogram_by_edges", [x, edges], {}, np.histogram(x[~np.isnan(x)], edges)[0]
        bins = RNG.integers(0, 9, x.size)
        yield "bincount", [bins], {"min_len": 4}, np.bincount(bins, minlength=4)
        if len(x):
            offsets = np.sort(RNG.integers(0, len(x) + 1, 5))
            sums = np.stack([x[start:end].sum(0) for start, end in zip(offsets, offsets[1:], strict=False)])
            yield "segment_sum", [x, offsets], {}, sums
    for shape, count, axis in [
        ((4,), 9, 0),
        ((9,), 4, 0),
        ((3, 2), 5, 0),
        ((2, 6, 3), 4, 1),
        ((2, 3), 7, 1),
        ((3,), 0, 0),
    ]:
        target, indices = draw(*shape), RNG.integers(0, shape[axis], count)
        values, wanted = spoil(draw(*shape[:axis], count, *shape[axis + 1 :])), target.copy()
        np.add.at(np.moveaxis(wanted, axis, 0), indices, np.moveaxis(values, axis, 0))
        yield "scatter_add", [target, indices, values], {"axis": axis}, wanted


def signals() -> Iterator[Case]:
    for a, b in [
        (draw(9), draw(4)),
        (draw(4), draw(7)),
        (draw_complex(4), draw_complex(6)),
        (spoil(draw(11)), draw(1)),
    ]:
        for mode in OVERLAPS:
            yield "correlate", [a, b], {"mode": mode}, np.correlate(a, b, mode)
    spoilt = np.where(np.arange(42).reshape(2, 21) == 3, np.nan, draw(2, 21))
    for x in [draw(2, 12), spoilt, draw_complex(12), draw(0, 12)]:
        for size in [7, 8, 24]:
            yield "resample", [x], {"len": size}, signal.resample(x, size, axis=-1)
    for x, up, down in [
        (draw(2, 11), 3, 2),
        (draw(45), 160, 441),
        (draw_complex(9), 2, 4),
        (draw(0), 2, 1),
        (draw(3), 5, 5),
    ]:
        yield "resample_poly", [x], {"up": up, "down": down}, signal.resample_poly(x, up, down, axis=-1)
    for x, axis in [(draw(1), 0), (spoilt, 1), (draw(7, 3), 0), (draw(0, 7), 1)]:
        for norm in ["backward", "ortho", "forward"]:
            yield "dct", [x], {"axis": axis, "norm": norm}, scipy.fft.dct(x, axis=axis, norm=norm)
    for x, size, hop in [(draw(2, 30), 8, 2), (spoilt, 7, 3), (draw(24) + 4096, 8, 4)]:
        window, frames = signal.get_window("hann", size), {"nperseg": size, "noverlap": size - hop}
        spectra = signal.stft(x, window=window, padded=False, **frames)[2]
        ours = np.swapaxes(spectra, -1, -2) * window.sum()
        yield "stft_centered", [x, window], {"hop": hop}, ours
        # Any spectra have a nearest signal, and these are no signal's own.
        ours = draw_complex(*ours.shape)
        wanted = signal.istft(np.swapaxes(ours, -1, -2) / window.sum(), window=window, **frames)[1]
        yield "istft_centered", [ours, window], {"hop": hop, "len": wanted.shape[-1]}, wanted
        yield "welch", [x, window], {"hop": hop}, signal.welch(x, 50, window, **frames)[1]
    x, window = draw_complex(20), signal.get_window("hamming", 8)
    yield "welch", [x, window], {"hop": 4}, signal.welch(x, 50, window)[1]


def encode(x: Array) -> dict[str, Any]:
    """The values as text, since JSON has no NaN. A complex array gives both parts of each."""
    x = np.asarray(x)
    parts = np.stack([x.real, x.imag], -1) if np.iscomplexobj(x) else x
    return {"shape": x.shape, "kind": x.dtype.kind, "values": " ".join(f"{value:.10g}" for value in parts.flat)}


def main() -> None:
    warnings.simplefilter("ignore")
    lines = [
        json.dumps({"name": name, "options": options, "inputs": list(map(encode, inputs)), "wanted": encode(wanted)})
        for family in (shapes, reductions, data, signals)
        for name, inputs, options, wanted in family()
    ]
    source, cases = f"NumPy {np.__version__} and SciPy {scipy.__version__}", ",\n".join(lines)
    path = Path(__file__).parent.parent / "tests/suite/arrays/reference.json"
    path.write_text(f'{{"source": "{source}", "cases": [\n{cases}\n]}}\n')


if __name__ == "__main__":
    main()
