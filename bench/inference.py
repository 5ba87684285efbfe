"""Inference with the published models of `examples/`, beside ONNX Runtime."""

import os
import warnings
from importlib import metadata
from pathlib import Path

import numpy as np

from bench import models
from bench.case import Case, normal
from bench.drawing import described
from bench.libraries import Numbagrad

_EXPORTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "numbagrad-bench")


def _exported(example, kind, inputs, axes):
    """The transformers library's model as a file. Its sizes are left open, so that one export serves every seed."""
    path = _EXPORTS / f"{example}-torch-{metadata.version('torch')}-transformers-{metadata.version('transformers')}"
    if not path.exists():
        import torch

        net, partial = models.theirs(example, kind, attn_implementation="eager"), Path(f"{path}.{os.getpid()}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            samples, open_axes = tuple(map(torch.tensor, inputs.values())), dict.fromkeys(inputs, axes)
            torch.onnx.export(net, samples, partial, input_names=list(inputs), dynamic_axes=open_axes, dynamo=False)
        partial.replace(path)
    return path


def _session(library, example, kind, inputs, axes):
    """Gives a function that runs the model. `axes` names those of the inputs' axes whose sizes are drawn."""
    shape = next(iter(inputs.values())).shape
    sizes = {name: shape[axis] for axis, name in axes.items()}
    session = library.session(_exported(example, kind, inputs, axes), sizes)
    return lambda: session.run(None, inputs)


def _classifying(batch, side):
    def build(library, random, scale):
        x = normal(random, batch, 3, side, side)
        if isinstance(library, Numbagrad):
            return models.ours(models.CLASSIFIER[0]), [library.array(x)]
        return _session(library, *models.CLASSIFIER, {"pixel_values": x}, {0: "batch", 2: "rows", 3: "columns"}), []

    return Case(build, drawn=described({"batch": batch, "side": side}))


def _answering(batch, length):
    def build(library, random, scale):
        tokens, shortest = random.integers(1000, 20_000, size=(batch, length)), length * 3 // 4
        mask = (np.arange(length) < random.integers(shortest, length, size=(batch, 1))).astype(np.int64)
        if isinstance(library, Numbagrad):
            net = models.ours(models.ANSWERER[0])
            return lambda *arrays: net(*arrays)[..., :shortest], list(map(library.array, (tokens, mask, mask)))
        inputs = {"input_ids": tokens, "attention_mask": mask}
        scores = _session(library, *models.ANSWERER, inputs, {0: "batch", 1: "length"})
        return lambda: np.stack(scores())[..., :shortest], []

    return Case(build, drawn=described({"batch": batch, "length": length}))


CASES = {
    "ResNet-50, one image": lambda draw: _classifying(1, draw.size(192, 288)),
    "ResNet-50, several": lambda draw: _classifying(draw.size(2, 6), 224),
    "DistilBERT, one text": lambda draw: _answering(1, draw.size(48, 320)),
    "DistilBERT, several": lambda draw: _answering(draw.size(2, 6), draw.size(48, 160)),
}
