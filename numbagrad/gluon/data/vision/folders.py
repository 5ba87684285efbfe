"""Finding the images in a folder that has a folder for each class."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from numbagrad.base.frames import warn_user
from numbagrad.gluon.data.vision.images.files import image_suffixes
from numbagrad.io.files import PathLike

# What macOS, Windows, Linux, Python and network drives leave in folders, in lower case
_LITTER = frozenset(
    {"__macosx", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}
    | {"lost+found", "__pycache__", "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot"}
)
_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
_EXAMPLES = 3

Findings = Mapping[str, Sequence[PathLike]]  # paths, by what there is to say of them


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        wanted = [entry for entry in entries if not is_litter(entry.name)]
    return sorted(wanted, key=lambda entry: os.path.normcase(entry.name))


def _leads_on(path: Path, *parents: Path) -> bool:
    """Whether it is a folder, and not a link back to one of `parents` or to a folder around that."""
    return path.is_dir() and not any(parent.resolve().is_relative_to(path.resolve()) for parent in parents)


def _files(folder: Path, parents: tuple[Path, ...], seen: set[Path]) -> Iterator[tuple[str, bool]]:
    """At any depth, each path with whether it is a file. A link that is broken, loops or repeats a folder is none."""
    seen.add(folder.resolve())
    for entry in _entries(folder):
        if os.path.isfile(entry) if entry.is_symlink() else entry.is_file():  # only links cost a call to the system
            yield entry.path, True
        elif _leads_on(inner := Path(entry), *parents, folder) and inner.resolve() not in seen:
            yield from _files(inner, (*parents, folder), seen)
        else:
            yield entry.path, False


def report(root: Path, has_images: bool, findings: Findings) -> None:
    """One warning for all that is odd about a folder, or an error if it is of no use."""
    notes = []
    for what, paths in findings.items():
        if paths:
            examples = ", ".join(repr(os.path.relpath(path, root)) for path in paths[:_EXAMPLES])
            notes.append(f"{what}: {examples}" + f" and {len(paths) - _EXAMPLES} more" * (len(paths) > _EXAMPLES))
    if not has_images:
        raise ValueError("; ".join([f"{str(root)!r} has no images in folders, one for each class", *notes]))
    if notes:
        warn_user(f"in the image folder {str(root)!r}, {'; '.join(notes)}", UserWarning)


def list_images(root: Path) -> tuple[list[str], list[tuple[str, int]]]:
    """The names of the classes, and each image's path and label."""
    suffixes, paths = image_suffixes(), [root / entry.name for entry in _entries(root)]
    is_class = {path: _leads_on(path, root) for path in paths}
    classes = [path for path in paths if is_class[path]]
    items, skipped = [], []
    for label, folder in enumerate(classes):
        for path, is_file in _files(folder, (root,), set()):
            if is_file and os.path.splitext(path)[1].lower() in suffixes:
                items.append((path, label))
            else:
                skipped.append(path)
    used = {label for _, label in items}
    are_named_as_splits = {path.name.lower() for path in classes} <= _SPLITS
    are_splits = are_named_as_splits and not any(Path(path).parent in classes for path, _ in items)
    findings: Findings = {
        "skipped, as they are in no class's folder": [path for path in paths if not is_class[path]],
        "skipped, as they are not image files": skipped,
        "classes that take a label but have no images": [x for label, x in enumerate(classes) if label not in used],
        "taken as classes, though one of them may be meant as the root": classes if are_splits else [],
    }
    report(root, bool(items), findings)
    return [path.name for path in classes], items
