"""`mxnet.gluon.loss`."""

from __future__ import annotations

from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon import loss as native
from numbagrad.mxnet.gluon import loss_forms  # noqa: F401 (which registers them)
from numbagrad.mxnet.gluon.adapting import Adapted, ClippingIndices, adapt
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.versions import current_version

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]


def _without_namespace(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """1.9's helpers take `F` first, and 2.0's do not."""
    return arguments if not arguments or isinstance(arguments[0], Array) else arguments[1:]


def _apply_weighting(*arguments: Any, **options: Any) -> Any:
    def weighted(loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
        loss = loss if sample_weight is None else loss * sample_weight
        return loss if weight is None else loss * weight

    return weighted(*_without_namespace(arguments), **options)


def _reshape_like(*arguments: Any) -> Any:
    x, other = _without_namespace(arguments)
    return x.reshape(other.shape)


def _batch_mean(loss: Any, batch_axis: int) -> Any:
    return _batch_sum(loss, batch_axis) / (loss.size // loss.shape[batch_axis])


def _batch_sum(loss: Any, batch_axis: int) -> Any:
    axes = tuple([axis for axis in range(loss.ndim) if axis != batch_axis % loss.ndim])
    return loss.sum(axis=axes) if axes else loss


class Loss(HybridBlock, native.Loss):
    """The base of all losses. Define `forward` or `hybrid_forward`."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **options: Any) -> None:
        super().__init__(**options)
        native.Loss.__init__(self, weight, batch_axis)


CTCLoss = adapt(native.CTCLoss, Adapted, Loss)
HingeLoss = adapt(native.HingeLoss, Adapted, Loss)
HuberLoss = adapt(native.HuberLoss, Adapted, Loss)
L1Loss = adapt(native.L1Loss, Adapted, Loss)
L2Loss = adapt(native.L2Loss, Adapted, Loss)
LogisticLoss = adapt(native.LogisticLoss, Adapted, Loss)
SDMLLoss = adapt(native.SDMLLoss, Adapted, Loss)
SigmoidBinaryCrossEntropyLoss = adapt(native.SigmoidBinaryCrossEntropyLoss, Adapted, Loss)
SquaredHingeLoss = adapt(native.SquaredHingeLoss, Adapted, Loss)
TripletLoss = adapt(native.TripletLoss, Adapted, Loss)


class SoftmaxCrossEntropyLoss(Adapted, Loss, ClippingIndices, native.SoftmaxCrossEntropyLoss):
    """The cross-entropy of a softmax. Labels are clipped to the classes that exist."""


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss


def _averages_each_sample() -> bool:
    """In 2.0 all losses do. In 1.9 the three below reduce in ways of their own."""
    return not current_version().has_legacy_losses


class KLDivLoss(Adapted, Loss, native.KLDivLoss):
    """The Kullback-Leibler divergence. 1.9 sums over the classes."""

    def _reduce(self, loss: Array) -> Array:
        return super()._reduce(loss) if _averages_each_sample() else ops.sum(loss, self._other_axes(loss))


class PoissonNLLLoss(Adapted, Loss, native.PoissonNLLLoss):
    """The Poisson log-likelihood, negated. 1.9 averages over the batch too."""

    def _reduce(self, loss: Array) -> Array:
        return super()._reduce(loss) if _averages_each_sample() else ops.mean(loss)


class CosineEmbeddingLoss(Adapted, Loss, native.CosineEmbeddingLoss):
    """A loss of the cosine between rows. 1.9 gives a column."""

    def _reduce(self, loss: Array) -> Array:
        return super()._reduce(loss) if _averages_each_sample() else loss
