"""Losses. Their means divide by counts over the whole batch."""

import torch

from ..errors import UnsupportedError
from ..extents import drop_axes
from ..graph import Value
from .elementwise import log_sigmoid
from .indexing import name_of_axis
from .table import Result, rule

_NONE, _MEAN = 0, 1


def _reduced(losses: Value, reduction: int, total_weight: Value | None = None) -> Value:
    if reduction == _NONE:
        return losses
    if reduction != _MEAN:
        return losses.sum()
    return losses.mean() if total_weight is None else losses.sum() / total_weight


@rule("nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    out: Result,
    scores: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0,
) -> list[Value]:
    axis = min(scores.rank - 1, 1)
    classes, rows = scores.shape[axis], drop_axes(scores.shape, [axis])
    given, labels = labels, labels.cast(torch.int64).reshape(rows)
    counts = ~labels.equal(ignored)
    weights = (
        scores.graph.full(1, scores.dtype, rows) if weight is None else weight.gather(labels, 0)
    ).where(counts)
    # A masked sum, and not a gather: it fuses with the softmax, and the classes can be split like any axis.
    is_label = out.graph.iota(scores.shape, axis).equal(labels.spread(scores.shape, [axis]))
    losses = -scores.where(is_label).sum([axis]) * weights
    if smoothing:
        weighted = scores if weight is None else scores * weight.broadcast(scores.shape, [axis])
        losses = losses * (1 - smoothing) - weighted.mean([axis]) * smoothing
    losses = losses.where(counts)
    remedy = "number the classes from 0, or give the model an output for each class"
    if isinstance(classes, int):
        out.graph.check_range(given, 0, classes - 1, "label", remedy, **{"except": ignored})
    else:
        is_bad = ((labels >= classes) | (labels < 0)) & counts
        out.graph.forbid(is_bad, "there are", f"labels outside {name_of_axis(classes)}", remedy)
    return [_reduced(losses, reduction, weights.sum()), weights.sum()]


@rule("cross_entropy_loss")
def _cross_entropy(
    out: Result,
    logits: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> Value:
    if target.dtype.is_floating_point:
        raise UnsupportedError("takes probabilities only through torch.nn.functional")
    scores = logits.derive("softmax", axis=min(logits.rank - 1, 1), log=1)
    return _nll_loss(out, scores, target, weight, reduction, ignored, smoothing)[0]


@rule("mse_loss")
def _mse_loss(out: Result, x: Value, target: Value, reduction: int) -> Value:
    difference = out.take(x) - out.take(target)
    return _reduced(difference * difference, reduction)


rule("l1_loss")(lambda out, x, target, reduction: _reduced(abs(out.take(x) - out.take(target)), reduction))


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    out: Result, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    p, target = x.detach(), out.take(target)
    out.graph.forbid(
        (p < 0) | (p > 1) | ~((target >= 0) & (target <= 1)),
        "binary_cross_entropy has",
        "inputs or targets outside 0 to 1",
        "give it probabilities, or use binary_cross_entropy_with_logits",
    )
    # PyTorch clamps the value and the gradient separately, so neither is the other's derivative at 0 and 1.
    is_clamped = p * (1 - p) < 1e-12
    q = x.fill(is_clamped, 0.5)
    log_of_hit = p.apply("log").apply("max", -100).where(is_clamped, q.apply("log"))
    log_of_miss = (-p).apply("log1p").apply("max", -100).where(is_clamped, (-q).apply("log1p"))
    slope = ((p - target.detach()) * 1e12).where(is_clamped)
    losses = slope * (x - p) - target * log_of_hit - (1 - target) * log_of_miss
    return _reduced(losses if weight is None else losses * out.take(weight), reduction)


@rule("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    out: Result, x: Value, target: Value, weight: Value | None, positive_weight: Value | None, reduction: int
) -> Value:
    x, target = out.take(x), out.take(target)
    factor = 1 if positive_weight is None else (out.take(positive_weight) - 1) * target + 1
    losses = (1 - target) * x - log_sigmoid(x) * factor
    return _reduced(losses if weight is None else losses * out.take(weight), reduction)
