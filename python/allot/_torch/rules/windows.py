"""Convolution, pooling, resizing and padding from the edges."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from ..errors import DecomposeError, UnsupportedError
from ..extents import Shape, Size, has_lengths, product, replace_axis, size_at
from ..graph import Value
from .layers import channel_affine
from .shapes import pad_with
from .table import Result, rule

# Runs an op on [N, 1, length] as it treats one spatial axis, whose number it is given.
type AxisOp = Callable[[torch.Tensor, int], torch.Tensor]


def _each(setting: int | Sequence[int], rank: int) -> list[int]:
    values = [setting] if isinstance(setting, int) else list(setting)
    return values * rank if len(values) == 1 else values


def _batched(shape: Shape, rank: int) -> Shape:
    """PyTorch lets the batch axis be left out."""
    return (1,) * (rank + 2 - len(shape)) + shape


@rule("conv1d conv2d conv3d")
def _conv(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int] | str,
    dilation: list[int],
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    dilation = _each(dilation, rank)
    if isinstance(padding, str):
        total = [
            (int(size) - 1) * gap * (padding == "same")
            for size, gap in zip(weight.shape[2:], dilation, strict=True)
        ]
        begin, end = [each // 2 for each in total], [each - each // 2 for each in total]
    else:
        begin = end = _each(padding, rank)
    window = {"strides": _each(stride, rank), "dilations": dilation, "pad_begin": begin, "pad_end": end}
    y = x.reshape(_batched(x.shape, rank)).derive("conv", weight, shape=_batched(out.shape, rank), **window)
    return channel_affine(y, None, bias)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int],
    extra: list[int], _groups: int, dilation: list[int],
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    stride, padding, extra, dilation = (
        _each(setting, rank) for setting in (stride, padding, extra, dilation)
    )
    whole = shape = _batched(out.shape, rank)
    end = list(padding)
    # Extra output of a stride or more uses up the end's padding. No window reaches what is left over.
    for axis in (axis for axis in range(rank) if extra[axis] >= stride[axis]):
        end[axis] = max(padding[axis] - extra[axis], 0)
        shape = replace_axis(shape, axis + 2, shape[axis + 2] - max(extra[axis] - padding[axis], 0))
    window = {"strides": stride, "dilations": dilation, "pad_begin": padding, "pad_end": end}
    y = x.reshape(_batched(x.shape, rank)).derive("conv_data", weight, shape=shape, **window)
    for axis, size in enumerate(whole):
        y = y.pad(axis, 0, size)
    return channel_affine(y, None, bias)


@rule("convolution _convolution")
def _convolution(
    out: Result, x: Value, weight: Value, bias: Value | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, extra: list[int], groups: int,
) -> Value:  # fmt: skip
    if transposed:
        return _conv_transpose(out, x, weight, bias, stride, padding, extra, groups, dilation)
    return _conv(out, x, weight, bias, stride, padding, dilation)


def _max_pool(rank: int, out: Result, x: Value, *settings: list[int]) -> list[Value]:
    size, stride, padding, dilation = (_each(setting or settings[0], rank) for setting in settings[:4])
    x, shape = x.reshape(_batched(x.shape, rank)), _batched(out.shape, rank)
    ceil_mode = bool(settings[4:] and settings[4])

    def end_of(i: int) -> int:
        """In ceil mode the last window overhangs the padding."""
        if has_lengths(x.shape[i + 2]):
            return padding[i] + (stride[i] - 1) * ceil_mode
        reach = (int(shape[i + 2]) - 1) * stride[i] + dilation[i] * (size[i] - 1) + 1
        return max(reach - padding[i] - int(x.shape[i + 2]), 0)

    end = list(map(end_of, range(rank)))
    window = {"size": size, "strides": stride, "dilations": dilation, "pad_begin": padding, "pad_end": end}
    place_type = torch.uint8 if math.prod(size) <= 256 else torch.int32
    place = x.graph.node("max_pool", (x.detach(),), place_type, shape, position=1, **window).cast(torch.int64)
    flat = place.like(0)
    for i in range(rank):
        tap = (place / math.prod(size[i + 1 :])).apply("rem", size[i])
        flat = flat * x.shape[i + 2] + x.graph.iota(shape, i + 2) * stride[i] - padding[i] + tap * dilation[i]
    return [x.derive("max_pool", shape=shape, **window), flat]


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


def _window_sums(
    x: Value, axis: int, count: Size, window: tuple[int, int, int], counts_padding: bool
) -> tuple[Value, Value]:
    """Along an axis of any length. The second result is how many elements each window has."""
    (size, stride, padding), length = window, x.shape[axis]
    padded = x.pad(axis, padding, length + 2 * padding + stride - 1)
    sums = functools.reduce(operator.add, (padded.slice(axis, tap, count, stride) for tap in range(size)))
    start, margin = x.graph.iota((count,), 0) * stride - padding, padding * counts_padding
    counts = (start + size).apply("min", length + margin) - start.apply("max", -margin)
    return sums, counts.cast(x.dtype)


def _adaptive_means(x: Value, axis: int, count: Size) -> Value:
    """Along an axis of any length."""
    shape = (x.shape[axis], count)
    source, window = (x.graph.iota(shape, each) for each in range(2))
    start, end = window * shape[0] / count, ((window + 1) * shape[0] + count - 1) / count
    pairs = replace_axis(x.shape, axis, *shape)
    is_inside = ((source >= start) & (source < end)).broadcast(pairs, [axis, axis + 1])
    terms = x.spread(pairs, [axis + 1]) / (end - start).cast(x.dtype).broadcast(pairs, [axis, axis + 1])
    return terms.where(is_inside).sum([axis])


def _avg_pool(rank: int, out: Result, x: Value, *args: Any) -> Value:
    size, stride, padding = (_each(setting or args[0], rank) for setting in args[:3])
    ceil_mode, count_padding, divisor = (*args[3:], None)[:3]
    if has_lengths(*x.shape[-rank:]):
        for i, axis in enumerate(range(x.rank - rank, x.rank)):
            x, counts = _window_sums(
                x, axis, out.shape[axis], (size[i], stride[i], padding[i]), count_padding
            )
            x = x if divisor else x / counts.broadcast(x.shape, [axis])
        return x / (divisor or 1)

    def along(line: torch.Tensor, i: int) -> torch.Tensor:
        own_divisor = divisor and (1 if i else divisor)
        window = (1, size[i]), (1, stride[i]), (0, padding[i])
        return functional.avg_pool2d(line, *window, ceil_mode, count_padding, own_divisor)

    return _separable(out, x, rank, along)


def _adaptive_avg_pool(rank: int, out: Result, x: Value) -> Value:
    axes = range(x.rank - rank, x.rank)
    if product(out.shape[-rank:]) == 1:
        return x.mean(axes)
    if has_lengths(*x.shape[-rank:], *out.shape[-rank:]):
        return functools.reduce(lambda y, axis: _adaptive_means(y, axis, out.shape[axis]), axes, x)
    counts = [int(size) for size in out.shape[-rank:]]
    return _separable(out, x, rank, lambda line, i: functional.adaptive_avg_pool1d(line, counts[i]))


def _pad_from_edges(
    out: Result, x: Value, padding: list[int], mode: str, number: float | None = None
) -> Value:
    if mode == "constant":
        return pad_with(out, x, padding, number)
    pairs = list(itertools.batched(padding, 2))[::-1]
    return _separable(out, x, len(pairs), lambda line, i: functional.pad(line, pairs[i], mode))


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
