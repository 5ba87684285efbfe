"""Folders of images as they come out of archives, notebooks and network drives."""

import json
import os
import pickle
from pathlib import Path

import pytest
from PIL import Image
from real_mxnet import in_real_mxnet
from support import posix_only

from numbagrad import mxnet as mx
from numbagrad.gluon.data.vision import ImageFolderDataset

LITTER = """__MACOSX/cat/._a.jpg .ipynb_checkpoints/a.png .DS_Store Thumbs.db @eaDir/cat/a.jpg $RECYCLE.BIN/a.jpg
    cat/._a.jpg cat/desktop.ini cat/.ipynb_checkpoints/a-checkpoint.jpg dog/@eaDir/a.png/thumb.jpg dog/__MACOSX/a.jpg"""
MIXED = "cat/b.jpg cat/B.PNG cat/c.bmp cat/more/d.jpg dog/a.jpeg Zebra/a.png empty/a.txt __MACOSX/cat/._b.jpg .git/HEAD"


def fill(root, names):
    for path in (root / name for name in names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() in {".h5", ".pdf", ".mpg"} or path.suffix.lower() not in Image.registered_extensions():
            path.touch()
        else:
            Image.new("RGB", (16, 16), (200, 200, 200)).save(path)
    return root


def listed(dataset, root):
    return [f"{Path(path).relative_to(root).as_posix()} {label}" for path, label in dataset.items]


def with_warning(kind, root):
    with pytest.warns(UserWarning, match="in the image folder") as caught:
        dataset = kind(root)
    (warning,) = caught
    assert warning.filename == __file__
    return dataset, str(warning.message).replace("\\\\", "/")


def test_litter_is_ignored_in_silence(tmp_path):
    root = fill(tmp_path / ".cache", f"cat/a.jpg dog/a.png {LITTER}")
    dataset = ImageFolderDataset(root)
    assert (dataset.synsets, listed(dataset, root)) == (["cat", "dog"], ["cat/a.jpg 0", "dog/a.png 1"])


def test_nested_folders_and_all_formats_are_taken_in_order(tmp_path):
    names = [f"cat/a.{suffix}" for suffix in "JPG bmp gif ico jfif jp2 mpo pcx ppm tga tif webp".split()]
    names += ["cat/b.png/c/d.png", "cat/z.png"]
    dataset = pickle.loads(pickle.dumps(ImageFolderDataset(fill(tmp_path, " ".join(names)))))
    assert listed(dataset, tmp_path) == [f"{name} 0" for name in names]
    assert [x[8, 8].tolist() for x, _ in dataset] == [[200, 200, 200]] * len(names)


def test_one_short_warning_names_what_is_skipped(tmp_path):
    notes = " ".join(f"dog/note{number}.txt" for number in range(50))
    fill(tmp_path, f"loose.jpg bird/a.pdf cat/a.jpg cat/b.h5 dog/a.png {notes}")
    dataset, message = with_warning(ImageFolderDataset, tmp_path)
    assert listed(dataset, tmp_path) == ["cat/a.jpg 1", "dog/a.png 2"]
    assert "no class's folder: 'loose.jpg';" in message
    assert "not image files: 'bird/a.pdf', 'cat/b.h5', 'dog/note0.txt' and 49 more;" in message
    assert message.endswith("have no images: 'bird'")


def test_a_root_that_is_a_level_off(tmp_path):
    fill(tmp_path, "train/cat/a.jpg train/dog/a.jpg val/cat/a.jpg")
    assert "meant as the root: 'train', 'val'" in with_warning(ImageFolderDataset, tmp_path)[1]
    for kind in (ImageFolderDataset, mx.gluon.data.vision.ImageFolderDataset):
        with pytest.raises(ValueError, match=r"no images in folders.*'a\.jpg'"):
            kind(tmp_path / "train" / "cat")


@posix_only
def test_links_are_followed_without_looping(tmp_path):
    root = fill(tmp_path, "root/cat/a.jpg far/dogs/a.jpg far/cats/b.jpg other/c.jpg") / "root"
    links = {"root/dog": "far/dogs", "root/cat/more": "far/cats", "root/cat/z.jpg": "other/c.jpg"}
    links |= {"root/all": "root", "root/cat/up": ".", "far/cats/back": "root/cat", "far/dogs/up": "far"}
    links |= {"root/cat/gone.jpg": "nowhere", "root/cat/self.jpg": "root/cat/self.jpg"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    os.mkfifo(root / "cat" / "pipe.jpg")
    dataset, message = with_warning(ImageFolderDataset, root)
    assert listed(dataset, root) == ["cat/a.jpg 0", "cat/more/b.jpg 0", "cat/z.jpg 0", "dog/a.jpg 1"]
    assert "'cat/gone.jpg', 'cat/more/back', 'cat/pipe.jpg' and 3 more" in message


def test_only_the_native_folder_applies_exif(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "cat").mkdir()
    Image.new("RGB", (6, 4)).save(tmp_path / "cat" / "a.jpg", exif=exif)
    assert ImageFolderDataset(tmp_path)[0][0].shape == (6, 4, 3)
    image, label = mx.gluon.data.vision.ImageFolderDataset(tmp_path, 0, lambda x, y: (x, y + 1))[0]
    assert (type(image), image.shape, label) == (mx.nd.NDArray, (4, 6, 1), 1)


def test_mxnet_gives_every_folder_a_label_and_warns(tmp_path):
    fill(tmp_path, "cat/a.jpg cat/._a.jpg cat/b.bmp cat/c.tif cat/more/c.jpg __MACOSX/.x .ipynb_checkpoints/a.png")
    dataset, message = with_warning(mx.gluon.data.vision.ImageFolderDataset, tmp_path)
    assert listed(dataset, tmp_path) == [".ipynb_checkpoints/a.png 0", "cat/a.jpg 2", "cat/b.bmp 2"]
    assert "take a label as in MXNet: '.ipynb_checkpoints', '__MACOSX';" in message
    assert message.endswith("'cat/c.tif', 'cat/more'")


@pytest.mark.peers
def test_a_folder_is_numbered_as_mxnet_does(tmp_path):
    root = fill(tmp_path / "root", f"{MIXED.replace('.bmp', '.tif')} .hidden/a.jpg cat/.e.jpg loose.png")
    source = """
        import json
        dataset = mx.gluon.data.vision.ImageFolderDataset(sys.argv[1])
        with open(sys.argv[2], "w") as file:
            json.dump([dataset.synsets, dataset.items], file)
    """
    in_real_mxnet(source, root, tmp_path / "theirs.json")
    dataset, _ = with_warning(mx.gluon.data.vision.ImageFolderDataset, root)
    assert [dataset.synsets, list(map(list, dataset.items))] == json.loads((tmp_path / "theirs.json").read_text())
