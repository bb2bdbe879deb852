"""Losses. Their means divide by counts over the whole batch."""

import torch

from ..errors import UnsupportedError
from ..extents import drop_axes
from ..graph import Value
from .indexing import name_of_axis
from .table import Result, rule

# As PyTorch numbers them.
_REDUCTIONS = ("none", "mean", "sum")


def _reduced(losses: Value, reduction: int) -> Value:
    kind = _REDUCTIONS[reduction]
    return losses if kind == "none" else losses.mean() if kind == "mean" else losses.sum()


@rule("nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward")
def _nll_loss(
    out: Result,
    scores: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0,
) -> Value:
    axis = min(scores.rank - 1, 1)
    classes, rows = scores.shape[axis], drop_axes(scores.shape, [axis])
    given, labels = labels, labels.cast(torch.int64).reshape(rows)
    remedy = "number the classes from 0, or give the model an output for each class"
    if isinstance(classes, int):
        out.graph.check_range(given, 0, classes - 1, "label", remedy, **{"except": ignored})
    else:
        is_bad = ((labels >= classes) | (labels < 0)) & ~labels.equal(ignored)
        out.graph.forbid(is_bad, "there are", f"labels outside {name_of_axis(classes)}", remedy)
    return scores.lower(
        "negative_log_likelihood",
        labels,
        scores.like(1 if weight is None else weight),
        shape=rows if _REDUCTIONS[reduction] == "none" else (),
        ignored=int(ignored),
        reduction=_REDUCTIONS[reduction],
        smoothing=float(smoothing),
    )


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
    return _nll_loss(out, scores, target, weight, reduction, ignored, smoothing)


@rule("mse_loss")
def _mse_loss(out: Result, x: Value, target: Value, reduction: int) -> Value:
    difference = out.take(x) - out.take(target)
    return _reduced(difference * difference, reduction)


rule("l1_loss")(lambda out, x, target, reduction: _reduced(abs(out.take(x) - out.take(target)), reduction))


@rule("binary_cross_entropy")
def _binary_cross_entropy(
    out: Result, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    target = out.take(target)
    out.graph.forbid(
        (x < 0) | (x > 1) | ~((target >= 0) & (target <= 1)),
        "binary_cross_entropy has",
        "inputs or targets outside 0 to 1",
        "give it probabilities, or use binary_cross_entropy_with_logits",
    )
    losses = x.lower("binary_cross_entropy", target)
    return _reduced(losses if weight is None else losses * out.take(weight), reduction)


@rule("binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    out: Result, x: Value, target: Value, weight: Value | None, positive_weight: Value | None, reduction: int
) -> Value:
    of_positives = out.take(1 if positive_weight is None else positive_weight)
    losses = out.take(x).lower("binary_cross_entropy_with_logits", out.take(target), of_positives)
    return _reduced(losses if weight is None else losses * out.take(weight), reduction)
