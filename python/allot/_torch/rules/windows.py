"""Convolution, pooling, resizing and padding from the edges."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from ..errors import DecomposeError, FixedSizeError, UnsupportedError
from ..extents import has_batch, has_lengths, product, replace_axis, size_at
from ..graph import Value
from .layers import channel_affine
from .shapes import pad_with
from .table import Result, rule

# Runs an op on [N, 1, length] as it treats one spatial axis, whose number it is given.
type AxisOp = Callable[[torch.Tensor, int], torch.Tensor]


def _each(setting: int | Sequence[int], rank: int) -> list[int]:
    values = [setting] if isinstance(setting, int) else list(setting)
    return [int(value) for value in (values * rank if len(values) == 1 else values)]


def _slide(function: str, rank: int, out: Result, x: Value, *others: Value, **attributes: Any) -> Value:
    """Calls a function of [N, channels, space...]. PyTorch lets N be left out."""
    lead, space = x.shape[:-rank], x.shape[-rank:]
    channels = lead[-1]
    # Pooling treats all channels alike, so where their number varies they may count as rows.
    if not isinstance(channels, int) and not others:
        channels = 1
    if any(map(has_batch, (channels, *space))):
        raise FixedSizeError("it needs the batch as a plain number")
    rows = product(lead[:-1] if channels == lead[-1] else lead)
    shape = (rows, out.shape[-rank - 1] if others else channels, *out.shape[-rank:])
    return x.reshape((rows, channels, *space)).lower(function, *others, shape=shape, **attributes)


def _window(rank: int, *settings: int | Sequence[int]) -> dict[str, list[int]]:
    stride, padding, dilation = (_each(setting, rank) for setting in settings)
    return {"strides": stride, "dilations": dilation, "pad_begin": padding, "pad_end": padding}


@rule("conv1d conv2d conv3d")
def _conv(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int] | str,
    dilation: list[int], groups: int,
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    window = _window(rank, stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        total = [
            (int(size) - 1) * gap for size, gap in zip(weight.shape[2:], window["dilations"], strict=True)
        ]
        window |= {
            "pad_begin": [each // 2 for each in total],
            "pad_end": [each - each // 2 for each in total],
        }
    return channel_affine(
        _slide("convolution", rank, out, x, weight, groups=int(groups), **window), None, bias
    )


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int],
    extra: list[int], groups: int, dilation: list[int],
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    window = _window(rank, stride, padding, dilation) | {"output_padding": _each(extra, rank)}
    y = _slide("transposed_convolution", rank, out, x, weight, groups=int(groups), **window)
    return channel_affine(y, None, bias)


@rule("convolution _convolution")
def _convolution(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, extra: list[int], groups: int,
) -> Value:  # fmt: skip
    if transposed:
        return _conv_transpose(out, x, weight, bias, stride, padding, extra, groups, dilation)
    return _conv(out, x, weight, bias, stride, padding, dilation, groups)


def _max_pool(rank: int, out: Result, x: Value, *settings: list[int]) -> list[Value]:
    size, *spacing = (setting or settings[0] for setting in settings[:4])
    ceil_mode = int(bool(settings[4:] and settings[4]))
    values = _slide(
        "max_pool", rank, out, x, size=_each(size, rank), ceil_mode=ceil_mode, **_window(rank, *spacing)
    )
    indices = x.graph.node(
        "lower.max_pool_indices", values.inputs, torch.int64, values.shape, **values.attributes
    )
    return [values, indices]


def _adaptive_max_pool(rank: int, out: Result, x: Value) -> list[Value]:
    lengths, counts = ([int(size) for size in shape[-rank:]] for shape in (x.shape, out.shape))
    if all(length % count == 0 for length, count in zip(lengths, counts, strict=True)):
        size = [length // count for length, count in zip(lengths, counts, strict=True)]
        return _max_pool(rank, out, x, size, size, [0], [1])
    # The windows differ in size, so each is laid out at the largest, with its last element repeated.
    positions, sizes = torch.zeros((), dtype=torch.int64), []
    for length, count in zip(lengths, counts, strict=True):
        starts, ends = torch.arange(count) * length // count, -(-torch.arange(1, count + 1) * length // count)
        sizes.append(int((ends - starts).max()))
        along = torch.minimum(starts[:, None] + torch.arange(sizes[-1]), ends[:, None] - 1)
        positions = positions[..., None] * length + along.flatten()
    lead = x.shape[:-rank]
    index = x.graph.constant(positions).expand(lead + tuple(positions.shape))
    values, place = _max_pool(
        rank, out, x.reshape((*lead, math.prod(lengths))).gather(index, len(lead)), sizes, sizes, [0], [1]
    )
    return [values, x.graph.constant(positions.flatten()).gather(place, 0)]


def _taps(op: AxisOp, number: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions and weights that each result reads, found by running PyTorch's own op on unit vectors."""
    found = []
    for start in range(0, length, 256):
        units = (torch.arange(start, min(start + 256, length))[:, None] == torch.arange(length)).float()
        response = op(units[:, None], number)[:, 0]
        sources, places = response.nonzero(as_tuple=True)
        found.append((sources + start, places, response[sources, places]))
    sources, places, weights = (torch.cat(parts) for parts in zip(*found, strict=True))
    places, order = places.sort(stable=True)
    counts = places.bincount(minlength=response.shape[1])
    taps = torch.arange(len(places)) - (counts.cumsum(0) - counts)[places]
    indices = torch.full((len(counts), max(int(counts.max()), 1)), -1, dtype=torch.int32)
    table = torch.zeros(indices.shape, dtype=torch.float32)
    indices[places, taps], table[places, taps] = sources[order].int(), weights[order]
    return indices, table


def _separable(out: Result, x: Value, rank: int, op: AxisOp) -> Value:
    """A linear op that treats each of the last `rank` axes on its own."""
    if has_lengths(*x.shape[-rank:], *out.shape[-rank:]):
        raise DecomposeError
    tables = {}
    for number, axis in enumerate(range(x.rank - rank, x.rank)):
        length = int(x.shape[axis])
        indices, weights = _taps(op, number, length)
        if not (
            indices.flatten().tolist() == list(range(length))
            and len(indices) == length
            and (weights == 1).all()
        ):
            tables[axis] = indices, weights
    if not tables:
        return x
    return x.cast(x.dtype if x.dtype.is_floating_point else torch.float32).derive(
        "resample",
        shape=out.shape,
        axes=list(tables),
        sizes=[indices.shape[0] for indices, _ in tables.values()],
        taps=[indices.shape[1] for indices, _ in tables.values()],
        indices=torch.cat([indices.flatten() for indices, _ in tables.values()]),
        weights=torch.cat([weights.flatten() for _, weights in tables.values()]),
    )


def _avg_pool(rank: int, out: Result, x: Value, *args: Any) -> Value:
    size, stride, padding = (_each(setting or args[0], rank) for setting in args[:3])
    ceil_mode, count_padding, divisor = (*args[3:], None)[:3]
    if divisor:
        # It divides each window's sum, however many elements the window has.
        def sums(line: torch.Tensor, i: int) -> torch.Tensor:
            return functional.avg_pool2d(
                line, (1, size[i]), (1, stride[i]), (0, padding[i]), ceil_mode, True, 1
            )

        return _separable(out, x, rank, sums) / int(divisor)
    flags = {"ceil_mode": int(ceil_mode), "count_padding": int(count_padding)}
    return _slide("average_pool", rank, out, x, size=size, **flags, **_window(rank, stride, padding, 1))


def _adaptive_avg_pool(rank: int, out: Result, x: Value) -> Value:
    if product(out.shape[-rank:]) == 1:
        return x.mean(range(x.rank - rank, x.rank))
    return _slide("adaptive_average_pool", rank, out, x, size=[int(size) for size in out.shape[-rank:]])


def _pad_from_edges(
    out: Result, x: Value, padding: list[int], mode: str, number: float | None = None
) -> Value:
    if mode == "constant":
        return pad_with(out, x, padding, number)
    # PyTorch wraps around what is left after cutting.
    if not all(isinstance(count, int) for count in padding) or (mode == "circular" and min(padding) < 0):
        raise DecomposeError
    if any(map(has_batch, x.shape[-len(padding) // 2 :])):
        raise DecomposeError
    counts = {"pad_begin": padding[-2::-2], "pad_end": padding[::-2]}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return x.lower("pad_from_itself", shape=out.shape, mode=mode, **counts)


def _repeated(out: Result, x: Value, scales: Sequence[float | None] | None) -> Value | None:
    """The result of resizing to the nearest element, if that repeats each a whole number of times."""
    for axis in range(2, x.rank):
        times = size_at(out.shape[axis], x.graph.sizes) // size_at(x.shape[axis], x.graph.sizes)
        if x.shape[axis] * times != out.shape[axis] or (scales and scales[axis - 2] not in (None, times)):
            return None
        tiled = replace_axis(x.shape, axis, x.shape[axis], times)
        x = x.spread(tiled, [axis + 1]).reshape(replace_axis(x.shape, axis, out.shape[axis]))
    return x


def _register_upsample(name: str, rank: int, has_corners: bool) -> None:
    def resize(
        out: Result, x: Value, corners: Sequence[bool], scales: Sequence[float | None] | None
    ) -> Value:
        op = getattr(torch.ops.aten, name).default

        def along(line: torch.Tensor, i: int) -> torch.Tensor:
            sizes, factors = [1] * rank, [None] * rank  # type: tuple[list[int], list[float | None]]
            sizes[-1], factors[-1] = int(out.shape[i - rank]), scales[i] if scales else None
            result: torch.Tensor = op(line.reshape(len(line), *[1] * rank, -1), sizes, *corners, *factors)
            return result.flatten(2)

        if not x.dtype.is_floating_point and has_corners:
            raise UnsupportedError(f"is not supported for {x.dtype}")
        if not has_corners and has_lengths(*x.shape[-rank:]) and (repeated := _repeated(out, x, scales)):
            return repeated
        return _separable(out, x, rank, along)

    rule(name)(lambda out, x, _size, *args: resize(out, x, args[:has_corners], args[has_corners:]))
    rule(f"{name}.vec")(lambda out, x, _size, *args: resize(out, x, args[:has_corners], args[-1]))


def _register(rank: int) -> None:
    rule(f"max_pool{rank}d max_pool{rank}d_with_indices")(lambda out, *args: _max_pool(rank, out, *args))
    rule(f"adaptive_max_pool{rank}d")(lambda out, x: _adaptive_max_pool(rank, out, x))
    rule(f"avg_pool{rank}d")(lambda out, *args: _avg_pool(rank, out, *args))
    rule(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")(
        lambda out, x: _adaptive_avg_pool(rank, out, x)
    )
    rule(f"reflection_pad{rank}d")(lambda out, x, padding: _pad_from_edges(out, x, padding, "reflect"))
    rule(f"replication_pad{rank}d")(lambda out, x, padding: _pad_from_edges(out, x, padding, "replicate"))
    _register_upsample(f"upsample_nearest{rank}d", rank, False)
    _register_upsample(f"_upsample_nearest_exact{rank}d", rank, False)
    _register_upsample(f"upsample_{('linear', 'bilinear', 'trilinear')[rank - 1]}{rank}d", rank, True)


rule("pad")(_pad_from_edges)
for _rank in (1, 2, 3):
    _register(_rank)
for _name in ("upsample_bicubic2d", "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa"):
    _register_upsample(_name, 2, True)
