"""Metrics, against NumPy and closed forms."""

import json
import math

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.gluon import metric

RANDOM = np.random.default_rng(5)
CLASSES, SCORES = RANDOM.integers(0, 4, 40), RANDOM.dirichlet(np.ones(4), 40)
TRUTHS, PROBABILITIES = RANDOM.integers(0, 2, 40), RANDOM.random(40)
TARGETS, PREDICTIONS = RANDOM.normal(size=(2, 40, 3))
LIKELIHOODS, ERRORS = SCORES[np.arange(40), CLASSES], TARGETS - PREDICTIONS
BATCHES = (slice(0, 25), slice(25, 33), slice(33, 40))


def fed(scorer, labels, preds, convert=ng.array):
    for batch in BATCHES:
        scorer.update(convert(labels[batch]), convert(preds[batch]))
    return scorer


def f_score(truth, decision, beta=1):
    return (1 + beta**2) * np.sum(truth * decision) / (beta**2 * np.sum(truth) + np.sum(decision))


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def multiclass_correlation(a, b):
    a, b = (np.eye(4)[each] - np.eye(4)[each].mean(0) for each in (a, b))
    return np.sum(a * b) / math.sqrt(np.sum(a * a) * np.sum(b * b))


PER_CLASS = [f_score(np.equal(CLASSES, each), SCORES.argmax(1) == each) for each in range(4)]
COSINES = np.sum(TARGETS * PREDICTIONS, 1) / np.sqrt(np.sum(TARGETS**2, 1) * np.sum(PREDICTIONS**2, 1))
CASES = [
    ("acc", {}, CLASSES, SCORES, np.mean(SCORES.argmax(1) == CLASSES)),
    ("acc", {}, CLASSES, TRUTHS, np.mean(CLASSES == TRUTHS)),
    ("acc", {"axis": -1}, CLASSES[:, None], SCORES[:, None], np.mean(SCORES.argmax(1) == CLASSES)),
    ("top_k_acc", {"top_k": 2}, CLASSES, SCORES, np.mean(np.sort(SCORES)[:, -2] <= LIKELIHOODS)),
    ("top_k_acc", {"top_k": 9}, CLASSES, SCORES, 1),
    ("binaryaccuracy", {"threshold": 0.3}, TRUTHS, PROBABILITIES, np.mean((PROBABILITIES > 0.3) == TRUTHS)),
    ("ce", {}, CLASSES, SCORES, -np.log(LIKELIHOODS).mean()),
    ("ce", {"from_logits": True}, CLASSES, np.log(SCORES) + 900, -np.log(LIKELIHOODS).mean()),
    ("ce", {"axis": 1}, CLASSES[:, None], SCORES[..., None], -np.log(LIKELIHOODS).mean()),
    ("nll_loss", {"eps": 0.2}, CLASSES, SCORES, -np.log(LIKELIHOODS.clip(0.2)).mean()),
    ("perplexity", {"ignore_label": 2}, CLASSES, SCORES, np.exp(-np.log(LIKELIHOODS[CLASSES != 2]).mean())),
    ("f1", {}, TRUTHS, PROBABILITIES, f_score(TRUTHS, PROBABILITIES > 0.5)),
    (
        "f1",
        {"threshold": 0.2},
        TRUTHS,
        np.stack([1 - PROBABILITIES, PROBABILITIES], 1),
        f_score(TRUTHS, PROBABILITIES > 0.2),
    ),
    ("f1", {"class_type": "multiclass", "average": None}, CLASSES, SCORES, PER_CLASS),
    ("f1", {"class_type": "multiclass", "average": "macro"}, CLASSES, SCORES, np.mean(PER_CLASS)),
    ("f1", {"class_type": "multilabel"}, TARGETS > 0, PREDICTIONS, f_score(TARGETS > 0, PREDICTIONS > 0.5)),
    ("fbeta", {"beta": 2}, TRUTHS, PROBABILITIES, f_score(TRUTHS, PROBABILITIES > 0.5, 2)),
    ("mcc", {}, TRUTHS, PROBABILITIES, correlation(TRUTHS, PROBABILITIES > 0.5)),
    ("pcc", {}, CLASSES, SCORES, multiclass_correlation(CLASSES, SCORES.argmax(1))),
    ("pcc", {}, np.sort(CLASSES), TRUTHS, multiclass_correlation(np.sort(CLASSES), TRUTHS)),
    ("mae", {}, TARGETS, PREDICTIONS, np.abs(ERRORS).mean()),
    ("mae", {}, TARGETS[:, 0], PREDICTIONS[:, :1], np.abs(ERRORS[:, 0]).mean()),
    ("mse", {}, TARGETS, PREDICTIONS, np.mean(ERRORS**2)),
    ("rmse", {}, TARGETS, PREDICTIONS, np.sqrt(np.mean(ERRORS**2))),
    ("pearsonr", {}, TARGETS + 1e6, PREDICTIONS, correlation(TARGETS, PREDICTIONS)),
    ("meanpairwisedistance", {"p": 3}, TARGETS, PREDICTIONS, np.cbrt(np.sum(np.abs(ERRORS) ** 3, 1)).mean()),
    ("meancosinesimilarity", {}, TARGETS, PREDICTIONS, COSINES.mean()),
    ("loss", {}, CLASSES, PREDICTIONS, PREDICTIONS.mean()),
]


@pytest.mark.parametrize(("name", "options", "labels", "preds", "want"), CASES, ids=[case[0] for case in CASES])
def test_uneven_batches_give_the_score_of_all_samples(name, options, labels, preds, want, mxnet_version):
    mxnet_version("2.0")
    for module, convert in ((metric, ng.array), (metric, lambda x: [x]), (mx.metric, ng.array)):
        scorer = module.create(name, **options)
        assert math.isnan(scorer.get()[1])
        np.testing.assert_allclose(fed(scorer, labels, preds, convert).get()[1], want, rtol=1e-9)
        scorer.update(labels[:0], preds[:0])
        scorer.reset_local()
        assert math.isnan(scorer.get()[1])
        np.testing.assert_allclose(fed(scorer, labels, preds).get_global()[1], want, rtol=1e-9)
        again = module.create(json.dumps(scorer.get_config()))
        assert again.name == scorer.name
        np.testing.assert_allclose(fed(again, labels, preds).get()[1], want, rtol=1e-9)
        scorer.reset()
        assert math.isnan(scorer.get_global()[1])


LOGITS = np.stack([np.full(40, 3.0), 2.5 + PROBABILITIES], 1)


@pytest.mark.parametrize(
    ("name", "labels", "preds", "score"),
    [
        ("mae", TARGETS, PREDICTIONS, lambda a, b: np.abs(a - b).mean()),
        ("mse", TARGETS, PREDICTIONS, lambda a, b: np.mean((a - b) ** 2)),
        ("rmse", TARGETS, PREDICTIONS, lambda a, b: np.sqrt(np.mean((a - b) ** 2))),
        ("pearsonr", TARGETS, PREDICTIONS, correlation),
        ("f1", TRUTHS, LOGITS, lambda a, b: f_score(a, b.argmax(1))),
        ("mcc", TRUTHS, LOGITS, lambda a, b: correlation(a, b.argmax(1))),
    ],
)
def test_the_old_version_averages_batches(name, labels, preds, score):
    want = np.mean([score(labels[batch], preds[batch]) for batch in BATCHES])
    assert fed(mx.metric.create([name]), labels, preds).get() == ([name], [pytest.approx(want)])
    if name in ("pearsonr", "f1", "mcc"):
        assert fed(mx.metric.create(name, average="micro"), labels, preds).get()[1] == pytest.approx(
            score(labels, preds)
        )


def test_the_old_version_orders_arguments_and_guards_logarithms_in_its_own_way():
    labels, preds = np.array([0, 1, 2]), np.array([[0.0, 1, 0], [0.5, 0.5, 0], [0.1, 0.1, 0.8]])
    scorers = mx.metric.create([mx.metric.Perplexity(2), mx.metric.CrossEntropy(0.1, "mine")])
    scorers.update(labels, preds)
    assert dict(scorers.get_name_value()) == pytest.approx(
        {"perplexity": (1e-10 * 0.5) ** -0.5, "mine": -np.log([0.1, 0.6, 0.9]).mean()}
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint8"])
def test_narrow_dtypes_add_up_in_double_precision(dtype):
    low, high = (ng.full(70_000, value, dtype) for value in (0, 200))
    scorers = metric.create(["loss", "mse"])
    scorers.update(low, high)
    assert scorers.get() == (["loss", "mse"], [200, 40_000])


def test_a_subclass_is_registered_and_composed():
    @mx.metric.register
    @mx.metric.alias("top")
    class Greatest(mx.metric.EvalMetric):
        def __init__(self):
            super().__init__("greatest", output_names=["b"])

        def update(self, labels, preds):
            for pred in mx.metric.check_label_shapes(labels, preds, wrap=True)[1]:
                self.sum_metric += pred.max()
                self.num_inst += 1

    both = mx.metric.CompositeEvalMetric(["top"])
    both.add(mx.metric.Loss(output_names=["a"]))
    both.update_dict({"y": np.zeros(2)}, {"a": np.array([1.0, 2]), "b": np.array([5.0, 7])})
    assert str(both) == "EvalMetric: {'greatest': 7.0, 'loss': 1.5}"
    assert both.get_global() == both.get()
    assert isinstance(both.get_metric(0), Greatest)
    with pytest.raises(ValueError, match="no metric called 'top'"):
        metric.create("top")


def test_functions_become_metrics():
    def misses(label, pred):
        pred -= label
        return np.count_nonzero(pred), label.size

    labels, preds = ng.array([1, 2, 3, 4]), ng.array([1, 2, 3, 0])
    scorers = metric.create([misses, lambda _, pred: pred.sum()])
    scorers.update(labels, preds)
    assert scorers.get_name_value() == [("misses", 0.25), ("custom(<lambda>)", 6)]
    lenient = metric.np(misses, "first", allow_extra_outputs=True)
    lenient.update([labels], [preds, labels])
    assert lenient.get() == ("first", 0.25)


def test_scores_without_variation():
    scorers = metric.create(["f1", "mcc", "pcc", "pearsonr"])
    scorers.update(np.array([0, 1]), np.zeros(2))
    np.testing.assert_equal(scorers.get()[1], [0, 0, math.nan, math.nan])


@pytest.mark.parametrize(
    ("name", "labels", "preds", "message"),
    [
        ("acc", [CLASSES, CLASSES], [SCORES], "2 arrays of labels, but 1"),
        ("acc", CLASSES[:1], SCORES, r"shape \(1,\) do not match predictions of shape \(40, 4\)"),
        ("mae", TARGETS[:3], PREDICTIONS, "do not match"),
        ("ce", CLASSES - 1, SCORES, "label -1 is not one of the 4 classes"),
        ("f1", CLASSES, PROBABILITIES, "binary classification"),
        ("mcc", CLASSES, SCORES, "binary classification"),
    ],
)
def test_bad_input_is_refused(name, labels, preds, message):
    with pytest.raises(ValueError, match=message):
        mx.metric.create(name).update(labels, preds)
