"""`mx.io` and the iterators of `mx.image`. test_real_data.py compares them with MXNet's."""

import colorsys
import gzip
import struct

import numpy as np
import pytest

from numbagrad import mxnet as mx
from numbagrad.mxnet.io.augmentation import shifted_in_hsl

PIXELS = np.random.default_rng(0).integers(256, size=(7, 6, 8, 3), dtype="uint8")  # in RGB
CENTRES = PIXELS[:, 1:5, 2:6].transpose(0, 3, 1, 2).astype("float32")


def epoch(batches):
    found = [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in batches]
    batches.reset()
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for k, image in enumerate(PIXELS):
        writer.write_idx(k, record := mx.recordio.pack_img((0, k, k, 0), image[..., ::-1], 0, ".png"))
        (tmp_path / f"{k} ç.png").write_bytes(mx.recordio.unpack(record)[1])
    (tmp_path / "a.lst").write_text("".join(f"{k}\t{10 + k}\t0.5\t{k} ç.png\r\n" for k in range(7)), "utf-8-sig")
    (tmp_path / "a.csv").write_text("".join(f"{k},{k + 0.5}\n" for k in range(4)))
    (tmp_path / "labels.csv").write_text("0\n1\n2\n3\n")
    return tmp_path


def records(**options):
    return mx.io.ImageRecordIter(**{"path_imgrec": "a.rec", "data_shape": (3, 4, 4), "batch_size": 7, **options})


def first(batches):
    return batches.next().data[0].asnumpy()


def test_records_are_cropped_normalized_and_mirrored(folder):
    found = first(records(mean_r=10, mean_b="30", std_g=2, scale=0.5, mirror="true", unknown=1))
    want = (CENTRES - np.reshape([10, 0, 30], (3, 1, 1))) * 0.5 / np.reshape([1, 2, 1], (3, 1, 1))
    np.testing.assert_array_equal(found, want[..., ::-1])
    np.testing.assert_array_equal(first(records(dtype="uint8")), CENTRES.astype("uint8"), strict=True)
    signed = mx.io.ImageRecordInt8Iter(path_imgrec="a.rec", data_shape=(3, 4, 4), batch_size=7, mean_g=128)
    want = np.minimum(CENTRES - np.reshape([0, 128, 0], (3, 1, 1)), 127).astype("int8")
    np.testing.assert_array_equal(first(signed), want, strict=True)


def test_a_missing_mean_image_is_written(folder):
    np.testing.assert_allclose(first(records(mean_img="mean.bin")), CENTRES - CENTRES.mean(0), atol=1e-4)
    np.testing.assert_allclose(mx.nd.load("mean.bin")["mean_img"].asnumpy(), CENTRES.mean(0), atol=1e-4)


def test_a_half_turn_is_about_opencvs_centre(folder):
    want = np.pad(PIXELS[:, :0:-1, :0:-1], [(0, 0), (1, 0), (1, 0), (0, 0)], constant_values=9)
    found = first(records(rotate=180, fill_value=9, data_shape=(3, 6, 8)))
    np.testing.assert_array_equal(found.transpose(0, 2, 3, 1), want)


@pytest.mark.parametrize("steps", [(0, 0, 0), (20, -30, 15), (-50, 60, -40)])
def test_shifts_in_hsl(steps):
    def shifted(pixel):
        ends, (hue, saturation, lightness) = np.array([180, 255, 255]), steps
        stepped = np.rint(np.round(colorsys.rgb_to_hls(*pixel / 255) * ends, 6)) + np.array(
            [hue, lightness, saturation]
        )
        return colorsys.hls_to_rgb(*np.clip(stepped / ends, 0, 1))

    want = 255 * np.apply_along_axis(shifted, -1, PIXELS[0])
    np.testing.assert_allclose(shifted_in_hsl(PIXELS[0], *steps), want, atol=0.51)


def test_chance_follows_from_the_seeds_alone(folder):
    options = {"rand_crop": True, "rand_mirror": True, "max_rotate_angle": 20, "random_l": 30, "brightness": 0.3}
    batches = records(**options, preprocess_threads=1)
    want = first(batches)
    np.testing.assert_array_equal(first(records(**options, preprocess_threads=2)), want)
    batches.reset()
    assert (first(batches) != want).any()
    assert (first(records(**options, seed_aug=1)) != want).any()
    shuffled = records(shuffle=True)
    one, two = epoch(shuffled)[0][0], epoch(shuffled)[0][0]
    assert one != two
    assert sorted(one) == sorted(two) == list(range(7))


@pytest.mark.parametrize("index", ["", "a.idx"])
def test_parts_hold_each_record_once(folder, index):
    parts = [records(path_imgidx=index, num_parts=3, part_index=k, batch_size=1) for k in range(3)]
    assert [labels[0] for each in parts for labels, _ in epoch(each)] == list(range(7))


def test_labels_from_a_list(folder):
    batch = records(path_imglist="a.lst", label_width=2).next()
    assert batch.label[0].asnumpy().tolist() == [[10 + k, 0.5] for k in range(7)]
    assert batch.index.tolist() == list(range(7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_shape": (5, 4, 4)}, "1, 3 or 4 channels"),
        ({"data_shape": (4, 4, 4)}, "offset 0: its image has 3 channels"),
        ({"label_width": 2}, "offset 0: it has 1 labels, and label_width is 2"),
        ({"batch_size": 0}, "batch_size must be positive"),
        ({"random_resized_crop": 1, "rand_crop": 1}, "excludes rand_crop"),
        ({"min_crop_size": 7, "max_crop_size": 7}, "max_crop_size is 7, and the image 8 by 6"),
        ({"num_parts": 2, "part_index": 2}, "below num_parts"),
        ({"shuffle": "maybe"}, "shuffle cannot be 'maybe'"),
        ({"aug_seq": "det_aug_default"}, "does not support"),
    ],
)
def test_bad_options(folder, options, message):
    with pytest.raises(mx.MXNetError, match=message):
        records(**options)


def table(**options):
    return mx.io.CSVIter(
        **{"data_csv": "a.csv", "data_shape": 2, "label_csv": "labels.csv", "batch_size": 3, **options}
    )


def test_round_batch_goes_on_in_the_next_epoch(folder):
    batches = table()
    assert (epoch(batches), epoch(batches)) == ([([0, 1, 2], 0), ([3, 0, 1], 2)], [([2, 3, 0], 1)])
    batches = table(round_batch=False)
    assert epoch(batches) == epoch(batches) == [([0, 1, 2], 0), ([3, 1, 2], 2)]
    assert batches.iter_next()
    assert batches.getdata().asnumpy().tolist() == [[0, 0.5], [1, 1.5], [2, 2.5]]


def test_a_table_as_spreadsheets_save_it(folder):
    (folder / "a.csv").write_bytes(b'\xef\xbb\xbf0, 0.5,\r\n"1","1.5"\r\n,,\r\n2 ,25e-1\r\n\r\n3,3.5')
    assert first(table(batch_size=4)).tolist() == [[k, k + 0.5] for k in range(4)]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("x,y\n1,2\n", "line 1.*no header"),
        ("1,2\n3;4\n", "line 2.*needs 2 values between commas, got 1"),
        (",2\n", "line 1.*could not convert"),
        ('1,"2\n', "line 1.*unexpected end"),
        ("1,2\n", "has 1 rows, and 'labels.csv' 4"),
        ("", "is empty"),
    ],
)
def test_a_bad_table(folder, contents, message):
    (folder / "a.csv").write_text(contents)
    with pytest.raises(mx.MXNetError, match=f"a.csv'.*{message}"):
        table()


def test_mnist(folder):
    (folder / "x.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 5, 1, 2) + bytes(range(10))))
    (folder / "y").write_bytes(struct.pack(">2I", 0x801, 5) + bytes(range(5)))
    batches = mx.io.MNISTIter(image="x.gz", label="y", batch_size=2, shuffle=False)
    assert epoch(batches) == [([0, 1], 0), ([2, 3], 0)]
    assert (256 * first(batches)).tolist() == [[[[0, 1]]], [[[2, 3]]]]
    batch = mx.io.MNISTIter(image="x.gz", label="y", batch_size=5, flat=True).next()
    assert (128 * batch.data[0].asnumpy()[:, 0]).tolist() == batch.label[0].asnumpy().tolist() != list(range(5))
    with pytest.raises(mx.MXNetError, match="y is damaged"):
        mx.io.MNISTIter(image="y", label="y")


def counting(count, **options):
    return mx.io.NDArrayIter(np.zeros((count, 2)), np.arange(count), 2, **options)


def test_arrays_with_time_first():
    batches = mx.io.NDArrayIter(np.arange(6).reshape(2, 3), np.arange(3), 2, layout="TN")
    assert [(*each, each.layout) for each in batches.provide_data] == [("data", (2, 2), "TN")]
    assert [(b.data[0].asnumpy().tolist(), b.label[0].asnumpy().tolist()) for b in batches] == [
        ([[0, 1], [3, 4]], [0, 1]),
        ([[2, 0], [5, 3]], [2, 0]),
    ]


def test_a_recorded_batch_keeps_its_rows():
    (x := mx.nd.zeros(4)).attach_grad()
    with mx.autograd.record():
        one, _ = mx.io.NDArrayIter(x, batch_size=2)
    one.data[0].backward()
    assert x.grad.asnumpy().tolist() == [1, 1, 0, 0]


def test_prefetching_joins_and_renames():
    batches = mx.io.PrefetchingIter([counting(3), counting(3)], [{"data": "a"}, {"data": "b"}])
    assert batches.provide_data == [("a", (2, 2)), ("b", (2, 2))]
    assert str(batches.next()) == "DataBatch: data shapes: [(2, 2), (2, 2)] label shapes: [(2,), (2,)]"
    batches.reset()
    assert epoch(batches) == epoch(batches) == [([0, 1], 0), ([2, 0], 1)]
    with pytest.raises(ValueError, match="equally many"):
        list(mx.io.PrefetchingIter([counting(2), counting(4)]))


def test_prefetching_raises_what_its_iterator_does():
    broken = counting(2)
    broken.next = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        mx.io.PrefetchingIter(broken).next()


def test_resizing_and_loaders():
    assert epoch(mx.io.ResizeIter(counting(4), 3)) == [([0, 1], 0), ([2, 3], 0), ([0, 1], 0)]
    loader = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(np.ones((3, 4)), np.arange(1, 4)), 2)
    batches = mx.io.DataLoaderIter(loader)
    assert epoch(batches) == epoch(batches) == [([1, 2], 0), ([3, 0], 1)]
    assert (batches.provide_data, first(batches).dtype) == ([("data", (2, 4))], np.float32)


@pytest.mark.parametrize(
    ("handle", "one", "two"),
    [
        ("pad", [([0, 1, 2, 3], 0), ([4, 5, 6, 0], 1)], [([0, 1, 2, 3], 0), ([4, 5, 6, 0], 1)]),
        ("discard", [([0, 1, 2, 3], 0)], [([0, 1, 2, 3], 0)]),
        ("roll_over", [([0, 1, 2, 3], 0)], [([4, 5, 6, 0], 1), ([1, 2, 3, 4], 0)]),
    ],
)
def test_the_last_batch_of_images(folder, handle, one, two):
    batches = mx.image.ImageIter(4, (3, 4, 4), path_imgrec="a.rec", last_batch_handle=handle)
    assert (epoch(batches), epoch(batches)) == (one, two)


def test_images_from_lists(folder):
    for source in ({"path_imglist": "a.lst"}, {"imglist": [[[10 + k, 0.5], f"{k} ç.png"] for k in range(7)]}):
        batch = mx.image.ImageIter(7, (3, 4, 4), 2, **source).next()
        np.testing.assert_array_equal(batch.data[0].asnumpy(), CENTRES)
        assert batch.label[0].asnumpy().tolist() == [[10 + k, 0.5] for k in range(7)]
    with pytest.raises(ValueError, match="has 2 labels, and label_width is 1"):
        mx.image.ImageIter(7, (3, 4, 4), path_imglist="a.lst").next()


def test_labels_of_objects_are_padded(folder):
    box = [1, 0.25, 0.25, 0.5, 1]
    few, many = (
        mx.image.ImageDetIter(2, (3, 6, 8), imglist=[[[3, 5, 9, *box * count], "0 ç.png"] for count in (1, most)])
        for most in (2, 3)
    )
    assert few.sync_label_shape(many).provide_label == few.provide_label == [("label", (2, 3, 5))]
    assert epoch(few) == [([[box, [-1] * 5, [-1] * 5], [box, box, [-1] * 5]], 0)]
    drawn = next(few.draw_next(color=(1, 2, 3), thickness=1))
    assert (drawn[1, 2].tolist(), drawn[0, 0].tolist()) == ([3, 2, 1], PIXELS[0, 0, 0, ::-1].tolist())
    with pytest.raises(mx.MXNetError, match=r"0 ç.png.*no header with rows"):
        mx.image.ImageDetIter(1, (3, 6, 8), imglist=[[[2, 5, *box, 0], "0 ç.png"]])


@pytest.mark.parametrize(
    ("augment", "areas"),
    [
        (mx.image.DetHorizontalFlipAug(1), (1, 1)),
        (mx.image.DetRandomCropAug(0.5, area_range=(0.2, 0.6)), (0.2, 0.6)),
        (mx.image.DetRandomPadAug(area_range=(2, 3), pad_val=0), (1.9, 3.1)),
    ],
)
def test_a_box_stays_on_its_object(augment, areas):
    image, label = np.zeros((40, 50, 3), "uint8"), np.array([[7, 0.2, 0.25, 0.5, 0.75, 8]])
    image[10:30, 10:25] = 255
    mx.random.seed(0)
    for _ in range(10):
        result, moved = augment(mx.nd.array(image, dtype="uint8"), label)
        (height, width, _), (rows, columns, _) = result.shape, result.asnumpy().nonzero()
        corners = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / ([width, height] * 2)
        np.testing.assert_allclose(moved, [[7, *corners, 8]], atol=1e-9)
        assert areas[0] <= height * width / 2000 <= areas[1]
        assert len(rows) >= 0.5 * np.count_nonzero(image)


def test_the_usual_steps_for_detection(folder):
    options = {"rand_crop": 1, "rand_pad": 1, "rand_mirror": True, "mean": True, "min_object_covered": [0.1, 0.5]}
    batches = mx.image.ImageDetIter(1, (3, 4, 4), imglist=[[2, 5, 1, 0, 0, 1, 1, "0 ç.png"]], **options)
    kinds = [type(getattr(step, "augmenter", step)).__name__ for step in batches.auglist]
    assert kinds[1::2] == ["DetHorizontalFlipAug", "ForceResizeAug", "ColorNormalizeAug"]
    assert len(batches.auglist[0].dumps()[1]) == 2
    assert first(batches).shape == (1, 3, 4, 4)


def test_the_automatic_interpolation():
    sizes = [(), (2, 2, 3, 3), (3, 3, 2, 2), (2, 2, 2, 3)]
    assert [mx.image.image._get_interp_method(9, each) for each in sizes] == [2, 2, 3, 1]
