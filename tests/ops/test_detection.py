"""The kernels of detection, against plain loops."""

import itertools

import numpy as np
import pytest
from detection_cases import boxes, coarse
from support import generator

import numbagrad as ng
from numbagrad.ops.detection.greedy import match, suppress
from numbagrad.ops.detection.maxima import window_maxima
from numbagrad.ops.detection.sampling import Bins, sample_bins

pytestmark = pytest.mark.every_device(share=0.5)

WILD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -3e9, 1e7, -1, 0, 1, 2.5, 40]


def iou(a, b):
    def area(box):
        return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)

    shared = area([*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:])])
    return shared and shared / (area(a) + area(b) - shared)


@pytest.mark.parametrize(("length", "limit"), [(90, 90), (90, 17), (1, 1), (0, 0)])
def test_a_box_is_kept_unless_a_kept_one_overlaps_it(length, limit):
    rng = generator(0)
    given, candidates, classes = boxes(rng, 2, length), rng.random((2, length)) < 0.9, coarse(rng, 0, 1, (2, length), 1)
    want = np.zeros_like(candidates)
    for b, i in np.argwhere(candidates):
        rivals = given[b, want[b] & (classes[b] == classes[b, i])]
        want[b, i] = want[b].sum() < limit and all(iou(each, given[b, i]) <= 0.25 for each in rivals)
    assert suppress(*map(ng.array, (given, candidates, classes)), 0.25, limit).tolist() == want.tolist()


def test_the_best_free_pair_is_matched_first():
    scores = coarse(generator(0), 0, 1, (3, 7, 5))
    scores[0, 2] = np.nan
    of_rows, of_columns, left = np.full((3, 7), -1), np.full((3, 5), -1), np.nan_to_num(scores)
    for b, _ in itertools.product(range(3), range(4)):
        row, column = divmod(left[b].argmax(), 5)
        if left[b, row, column] > 0.625:
            of_rows[b, row], of_columns[b, column] = column, row
            left[b, row] = left[b, :, column] = 0
    assert [each.tolist() for each in match(ng.array(scores), 0.625, 4)] == [of_rows.tolist(), of_columns.tolist()]


def mean_of_samples(images, bin_):
    (count, _, height, width), total = images.shape, np.zeros(images.shape[1])
    if not 0 <= bin_.image < count:
        return total
    i, j = (np.mgrid[: int(bin_.rows), : int(bin_.columns)] + bin_.phase).reshape(2, -1)
    y = bin_.y + i * bin_.down_y / bin_.rows + j * bin_.across_y / bin_.columns
    x = bin_.x + i * bin_.down_x / bin_.rows + j * bin_.across_x / bin_.columns

    def tents(places, size):
        weights = np.maximum(1 - abs(np.clip(places, 0, size - 1)[:, None] - np.arange(size)), 0)
        return weights * ((places >= -bin_.margin) & (places <= size - 1 + bin_.margin))[:, None]

    return np.einsum("chw,sh,sw->c", images[int(bin_.image)], tents(y, height), tents(x, width)) / len(y)


def rotated_bins(rng, shape):
    angle, (height, width) = rng.uniform(0, 7, shape), rng.choice([1, 3, 60], (2, *shape)) * rng.random((2, *shape))
    sides = height * np.cos(angle), height * np.sin(angle), -width * np.sin(angle), width * np.cos(angle)
    corner = rng.uniform(-1, 5, (2, *shape)) - rng.random(shape) * np.add(sides[:2], sides[2:])
    settings = np.ceil(height), np.ceil(width), np.full(shape, 0.5), rng.random(shape)
    return np.array([rng.choice([0, 1, 0, 1, 2, -1], shape), *corner, *sides, *settings])


@pytest.mark.parametrize("shape", [(2, 19, 5, 6), (2, 16, 4, 1), (2, 1, 1, 1)])
def test_bins_are_means_of_bilinear_samples(shape):
    rng = generator(0)
    images, fields = rng.normal(size=shape), rotated_bins(rng, (30, 9))
    want = np.apply_along_axis(lambda each: mean_of_samples(images, Bins(*each)), 0, fields).swapaxes(0, 1)
    assert np.count_nonzero(want) > 5
    np.testing.assert_allclose(sample_bins(ng.array(images), Bins(*ng.array(fields))).tolist(), want, atol=1e-13)


def test_sampling_has_derivatives_by_the_images_and_the_corners():
    rng = generator(1)
    image, y, x, *grid = ng.array(rotated_bins(rng, (2, 3)))
    images = ng.array(rng.normal(size=(2, 2, 4, 5)))
    assert ng.gradcheck(lambda images, y, x: sample_bins(images, Bins(image, y, x, *grid)), images, y, x, order=2)


def test_no_bin_reaches_beyond_the_images_or_takes_for_ever():
    rng = generator(0)
    image, y, x, height, width = ng.array(rng.choice(WILD, (5, 200, 50)))
    bins = Bins(image, y, x, height, 0 * y, 0 * y, width, ng.ceil(height), ng.ceil(width), 0 * y + 0.5, 0 * y + 1)
    ones = ng.ones((2, 19, 5, 6), "float64")
    means = np.array(sample_bins(ones, bins).tolist())
    assert ((means >= 0) & (means <= 1 + 1e-9)).all()
    total = ng.grad(lambda images: sample_bins(images, bins).sum())(ones).sum().item()
    assert total == pytest.approx(means.sum())
    assert total > 0


def test_the_first_greatest_pixel_of_a_window_gets_the_gradient():
    rng = generator(0)
    images = coarse(rng, -1, 1, (2, 19, 5, 6), 2)
    fields = rng.integers([-1, -2, -2, 0, 0], [3, 4, 4, 9, 9], (40, 3, 5)).astype(float)
    fields[20:] = np.where(rng.random((20, 3, 5)) < 0.3, rng.choice(WILD[1:], (20, 3, 5)), fields[20:])
    want, gradient = np.zeros((40, 19, 3)), np.zeros_like(images)
    for region, channel, k in np.ndindex(want.shape):
        image, top, left, bottom, right = np.clip(fields[region, k], [-1, 0, 0, 0, 0], 9).astype(int)
        if 0 <= image < 2 and (window := images[image, channel, top:bottom, left:right]).size:
            row, column = divmod(window.argmax(), window.shape[1])
            want[region, channel, k] = window.max()
            gradient[image, channel, top + row, left + column] += 1
    windows = ng.unstack(ng.array(fields), axis=-1)
    assert window_maxima(ng.array(images), *windows).tolist() == want.tolist()
    assert ng.grad(lambda x: window_maxima(x, *windows).sum())(ng.array(images)).tolist() == gradient.tolist()
