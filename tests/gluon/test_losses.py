"""Gluon's losses against NumPy in float64, and how MXNet's versions differ in them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax, xlogy
from support import generator, leaf, raises_when_run

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import functional, loss

pytestmark = pytest.mark.every_device(share=0.1)
random = generator("losses")
PRED, REAL, OTHER = random.normal(size=(3, 4, 3)).astype("float32")
BINARY = (random.random((4, 3)) < 0.5).astype("float32")
PROBABILITIES = softmax(REAL, 1)
WEIGHTS = random.random((4, 1)).astype("float32")
CLASSES, SIGNS, COUNTS = np.float32([2, 0, 1, 2]), 2 * BINARY - 1, np.float32([[0, 1, 4]] * 4)


def bernoulli(p, pos_weight=1):
    return -(pos_weight * BINARY * np.log(p) + (1 - BINARY) * np.log(1 - p)).mean(1)


def divergence(log_probabilities, label=PROBABILITIES):
    return xlogy(label, label) - label * log_probabilities


def cosine_loss(p, margin=-0.5):
    cosine = (p * REAL).sum(1) / np.linalg.norm(p, axis=1) / np.linalg.norm(REAL, axis=1)
    return np.where(SIGNS[:, 0] == 1, 1 - cosine, np.maximum(cosine - margin, 0))


def huber(p):
    return np.where(abs(p - REAL) > 0.7, abs(p - REAL) - 0.35, (p - REAL) ** 2 / 1.4).mean(1)


STIRLING = [0, 0, 4 * np.log(4) - 4 + np.log(8 * np.pi) / 2]
CASES = {
    "l1": (lambda: loss.L1Loss(batch_axis=1), [REAL], lambda p: abs(p - REAL).mean(0)),
    "l2": (lambda: loss.L2Loss(3), [REAL.ravel(), WEIGHTS], lambda p: (1.5 * WEIGHTS * (p - REAL) ** 2).mean(1)),
    "huber": (lambda: loss.HuberLoss(0.7), [REAL], huber),
    "hinge": (loss.HingeLoss, [SIGNS], lambda p: np.maximum(1 - p * SIGNS, 0).mean(1)),
    "squared hinge": (lambda: loss.SquaredHingeLoss(2), [SIGNS], lambda p: (np.maximum(2 - p * SIGNS, 0) ** 2).mean(1)),
    "logistic": (loss.LogisticLoss, [SIGNS], lambda p: bernoulli(expit(p))),
    "binary": (loss.SigmoidBCELoss, [BINARY > 0], lambda p: bernoulli(expit(p))),
    "weighted binary": (
        loss.SigmoidBCELoss,
        [BINARY, None, PROBABILITIES[0]],
        lambda p: bernoulli(expit(p), PROBABILITIES[0]),
    ),
    "softmax": (
        loss.SoftmaxCELoss,
        [CLASSES, WEIGHTS],
        lambda p: -WEIGHTS[:, 0] * log_softmax(p, 1)[range(4), CLASSES.astype(int)],
    ),
    "dense softmax": (
        lambda: loss.SoftmaxCELoss(1, False, True),
        [PROBABILITIES],
        lambda p: -(p * PROBABILITIES).sum(1),
    ),
    "divergence": (lambda: loss.KLDivLoss(False), [BINARY], lambda p: divergence(log_softmax(p, 1), BINARY).mean(1)),
    "poisson": (
        lambda: loss.PoissonNLLLoss(compute_full=True),
        [COUNTS],
        lambda p: (np.exp(p) - COUNTS * p + STIRLING).mean(1),
    ),
    "triplet": (
        lambda: loss.TripletLoss(2),
        [REAL, OTHER],
        lambda p: np.maximum(((p - REAL) ** 2 - (p - OTHER) ** 2).sum(1) + 2, 0),
    ),
    "cosine": (lambda: loss.CosineEmbeddingLoss(margin=-0.5), [REAL, SIGNS[:, 0]], cosine_loss),
    "metric": (
        loss.SDMLLoss,
        [REAL],
        lambda p: divergence(log_softmax(-((p[:, None] - REAL) ** 2).sum(2), 1), 0.1 + 0.6 * np.eye(4)).sum(1),
    ),
}


def check(block, pred, others, reference):
    x, wide = leaf(pred), pred.astype("float64")
    with ng.autograd.record():
        losses = block(x, *[None if each is None else ng.array(each) for each in others])
    losses.backward()
    assert (losses.shape, losses.dtype) == (reference(wide).shape, "float32")
    assert_allclose(losses.asnumpy(), reference(wide), rtol=1e-5, atol=1e-6)
    steps = 1e-6 * np.eye(pred.size).reshape(-1, *pred.shape)
    differences = [(reference(wide + step) - reference(wide - step)).sum() / 2e-6 for step in steps]
    assert_allclose(x.grad.asnumpy().ravel(), differences, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_hybridized", [False, pytest.param(True, marks=pytest.mark.nightly)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, is_hybridized):
    make, others, reference = CASES[name]
    block = make()
    block.hybridize(is_hybridized)
    check(block, PRED, others, reference)


@pytest.mark.parametrize(
    "name", [name if name == "divergence" else pytest.param(name, marks=pytest.mark.nightly) for name in CASES]
)
def test_half_precision_on_another_device(name):
    make, others, reference = CASES[name]
    block = make()
    block.hybridize()
    losses = block(*[None if each is None else ng.array(each, "float16", "cpu:1") for each in (PRED, *others)])
    assert (losses.dtype, losses.device) == ("float16", "cpu:1")
    assert_allclose(losses.asnumpy(), reference(PRED), rtol=4e-3, atol=4e-3)


def test_losses_of_probabilities_and_rates():
    check(loss.SigmoidBCELoss(from_sigmoid=True), PROBABILITIES, [BINARY], bernoulli)
    check(
        loss.PoissonNLLLoss(from_logits=False),
        PROBABILITIES,
        [COUNTS],
        lambda p: (p - COUNTS * np.log(p + 1e-8)).mean(1),
    )


def test_binary_cross_entropy_at_zero_and_far_from_it():
    x = leaf(np.float32([0, 200, -200]))
    with ng.autograd.record():
        losses = loss.SigmoidBCELoss()(x, ng.ones(3))
    losses.backward()
    assert_allclose([losses.tolist(), x.grad.tolist()], [[np.log(2), 0, 200], [-0.5, 0, -1]], rtol=1e-6)


def by_every_alignment(logits, label, blank):
    probabilities, total = softmax(logits, 1), 0
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        if [symbol for symbol, _ in itertools.groupby(path) if symbol != blank] == label:
            total += probabilities[range(len(logits)), path].prod()
    return -np.log(total) if total else 0.0


@pytest.mark.parametrize("is_hybridized", [False, pytest.param(True, marks=pytest.mark.nightly)])
def test_ctc(is_hybridized):
    logits, lengths = generator("ctc").normal(size=(4, 4, 3)).astype("float32"), [4, 3, 4, 2]
    labels = [[0, 0], [1, 0, 1], [], [1, 1]]  # the last one is too long for its two steps
    padded = np.float32([label + [-1] * (3 - len(label)) for label in labels])

    def reference(p):
        return np.array([by_every_alignment(x[:n], y, 2) for x, n, y in zip(p, lengths, labels, strict=True)])

    block = loss.CTCLoss()
    block.hybridize(is_hybridized)
    check(block, logits, [padded, np.float32(lengths)], reference)


def test_ctc_with_the_blank_first():
    got = functional.ctc_loss(ng.array(PRED[:, None]), ng.array([[2, 1, 1]]), label_lengths=ng.array([2]))
    assert got.item() == pytest.approx(by_every_alignment(PRED, [2, 1], 0), 1e-5)


def test_bad_labels():
    with raises_when_run(IndexError, match="3 is out of bounds"):
        loss.SoftmaxCELoss()(ng.array(PRED), ng.array([0, 1, 2, 3]))
    with pytest.raises(ValueError, match="sparse_label=False"):
        loss.SoftmaxCELoss()(ng.array(PRED), ng.array(PROBABILITIES))
    with pytest.raises(ValueError, match=r"label of shape \(4,\)"):
        loss.L2Loss()(ng.array(PRED), ng.array(CLASSES))


def test_mxnet_clips_labels():
    losses = mx.gluon.loss.SoftmaxCELoss()(mx.nd.array(PRED), mx.nd.array([-1, 0, 2, 9]))
    assert_allclose(losses.asnumpy(), -log_softmax(PRED, 1)[range(4), [0, 0, 2, 2]], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "others", "expected", "in_1_9"),
    [
        ("KLDivLoss", [PROBABILITIES], divergence(PRED).mean(1), lambda losses: 3 * losses),
        ("PoissonNLLLoss", [COUNTS], (np.exp(PRED) - COUNTS * PRED).mean(1), lambda losses: losses.mean(keepdims=True)),
        ("CosineEmbeddingLoss", [REAL, SIGNS[:, 0]], cosine_loss(PRED, 0), lambda losses: losses[:, None]),
    ],
)
def test_reductions_by_version(mxnet_version, name, others, expected, in_1_9):
    block = getattr(mx.gluon.loss, name)()
    assert isinstance(block, mx.gluon.loss.Loss)
    assert_allclose(block(*map(mx.nd.array, (PRED, *others))).asnumpy(), in_1_9(expected), rtol=1e-5, strict=True)
    mxnet_version("2.0")
    assert_allclose(block(*map(mx.np.array, (PRED, *others))).asnumpy(), expected, rtol=1e-5, strict=True)


def test_user_losses():
    losses = mx.gluon.loss

    class Old(losses.Loss):
        def hybrid_forward(self, F, pred, label, sample_weight):
            weighted = losses._apply_weighting(
                F, pred - losses._reshape_like(F, label, pred), self._weight, sample_weight
            )
            return F.mean(weighted, axis=self._batch_axis, exclude=True)

    class New(losses.Loss):
        def forward(self, pred, label, sample_weight):
            weighted = losses._apply_weighting(pred - label.reshape(pred.shape), self._weight, sample_weight)
            return losses._batch_mean(weighted, self._batch_axis)

    for block, array in ((Old(2, 0, prefix="old_"), mx.nd.array), (New(weight=2, batch_axis=0), mx.np.array)):
        block.hybridize()
        got = block(*map(array, (PRED, REAL.ravel(), WEIGHTS)))
        assert_allclose(got.asnumpy(), (2 * WEIGHTS * (PRED - REAL)).mean(1), rtol=1e-5)


def test_a_subclass_may_mask_the_cross_entropy():
    class Masked(mx.gluon.loss.SoftmaxCELoss):
        def forward(self, pred, label):
            return super().forward(pred, label, mx.np.expand_dims(label > 0, -1))

    got = Masked()(mx.np.array(PRED), mx.np.array(CLASSES))
    assert isinstance(got, mx.np.ndarray)
    assert_allclose(got.asnumpy(), -log_softmax(PRED, 1)[range(4), CLASSES.astype(int)] * (CLASSES > 0), rtol=1e-5)
