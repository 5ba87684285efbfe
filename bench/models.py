"""The published models of `examples/`, beside those of the transformers library, with the same weights."""

import importlib
import sys
from pathlib import Path

import numpy as np

from bench.case import Case, normal
from bench.libraries import Numbagrad

LENGTH, NEW_TOKENS = 128, 32
# An example, and the class of the transformers library that has its model.
ANSWERER = "question_answering", "AutoModelForQuestionAnswering"
CLASSIFIER = "image_classification", "AutoModelForImageClassification"
WRITER = "text_generation", "AutoModelForCausalLM"


def _example(name):
    if (folder := str(Path(__file__).parents[1] / "examples")) not in sys.path:
        sys.path.insert(0, folder)
    return importlib.import_module(name)


def _transformers():
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def prepare(library):
    """Import all that the cases need, so that it does not count as their memory."""
    importlib.import_module("huggingface_hub.file_download")
    for example, _ in ANSWERER, CLASSIFIER, WRITER:
        _example(example)
    if not isinstance(library, Numbagrad):
        _transformers()
        for name in "distilbert", "resnet", "gpt2":
            importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def ours(example, **options):
    net = _example(example).load(**options)
    net.hybridize()
    return net


def theirs(example, kind, **options):
    return getattr(_transformers(), kind).from_pretrained(_example(example).MODEL, **options).eval()


def _model(library, example, kind, **options):
    return ours(example, **options) if isinstance(library, Numbagrad) else theirs(example, kind)


def _spans(library, random, batch, **options):
    """The model, and a function that gives its scores."""
    net = _model(library, *ANSWERER, **options)
    tokens = library.array(random.integers(1000, 20_000, size=(batch, LENGTH)))
    mask = library.array((np.arange(LENGTH) < random.integers(100, LENGTH, size=(batch, 1))).astype(np.int64))
    if isinstance(library, Numbagrad):
        return net, lambda: net(tokens, mask, mask)
    return net, lambda: library.xp.stack(net(tokens, mask).to_tuple()) * mask + (1 - mask) * -1e18


def _inference(library, function):
    return function if isinstance(library, Numbagrad) else library.xp.inference_mode()(function), []


def _answering(batch):
    def build(library, random, scale):
        scores = _spans(library, random, batch)[1]
        return _inference(library, lambda: scores()[..., :100])

    return Case(build)


def _training(library, random, scale, batch=8):
    """Forward, backward and AdamW. Without dropout, whose random numbers would differ."""
    net, scores = _spans(library, random, batch, trainable=True)
    spans, xp = library.array(random.integers(100, size=2 * batch)), library.xp

    def loss():
        return library.cross_entropy(scores().reshape(-1, LENGTH), spans)

    if isinstance(library, Numbagrad):
        trainer = xp.gluon.Trainer(net.collect_params(), "adamw", {"learning_rate": 3e-5, "wd": 0.01})

        def step():
            with xp.autograd.record(train_mode=False):
                value = loss()
            value.backward()
            trainer.step(1)
            return value

    else:
        optimizer = xp.optim.AdamW(net.parameters(), 3e-5, fused=True)

        def step():
            optimizer.zero_grad()
            value = loss()
            value.backward()
            optimizer.step()
            return value

    return step, []


def _classifying(library, random, scale):
    net = _model(library, *CLASSIFIER)
    x = library.array(normal(random, 1, 3, 224, 224))
    if isinstance(library, Numbagrad):
        return _inference(library, lambda: net(x))
    net, x = (each.to(memory_format=library.xp.channels_last) for each in (net, x))
    return _inference(library, lambda: net(x).logits)


def _generating(library, random, scale):
    """Each call gives one token. After every NEW_TOKENS, it starts again from a short prompt."""
    net, prompt = _model(library, *WRITER), [464, 46371, 28297, 3114]

    def their_tokens():
        tokens, cache = prompt, None
        while True:
            out = net(library.array([tokens]), cache=cache, logits_to_keep=1)
            tokens, cache = [int(out.logits[0, -1].argmax())], out.past_key_values
            yield tokens[0]

    def endlessly():
        while True:
            tokens = net.generate(prompt) if isinstance(library, Numbagrad) else their_tokens()
            yield from (library.array(next(tokens)) for _ in range(NEW_TOKENS))

    return _inference(library, endlessly().__next__)


CASES = {
    "DistilBERT, batch 1": _answering(1),
    "DistilBERT, batch 8": _answering(8),
    "DistilBERT, training step": Case(_training),
    "ResNet-50": Case(_classifying),
    "DistilGPT2, per token": Case(_generating),
}
