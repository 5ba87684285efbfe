"""The examples' models against the transformers library, with their published weights."""

import contextlib
import importlib
import itertools
import re

import numpy as np
import pytest
from support import ROOT

import numbagrad as ng

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def assert_close(got, want, tolerance=1e-3, scale=None):
    want = want.detach().numpy()
    assert np.abs(got.asnumpy() - want).max() <= tolerance * (scale or np.abs(want).max())


@pytest.fixture
def questions(example):
    module = example("question_answering")
    tokenizer = example("pretrained").tokenizer_of(module.MODEL)
    tokenizer.enable_padding()
    pairs = [("Who built the first lighthouse?", module.TEXT), ("When?", "It fell in 1703.")]
    return module, tokenizer.encode_batch(pairs)


@pytest.mark.parametrize("saves_memory", [False, True])
def test_distilbert_and_all_its_gradients(questions, saves_memory):
    import torch
    import transformers

    module, encodings = questions
    net, inputs, spans = module.load(trainable=True), module.inputs_for(encodings), np.array([[20, 7], [21, 8]])
    net.saves_memory = saves_memory
    net.hybridize()
    assert module.answer(net, encodings[0], module.TEXT) == "Henry Winstanley"
    with ng.autograd.record(train_mode=False):
        scores = net(*inputs)
        loss = module.span_loss(scores, spans)
    loss.backward()
    theirs = transformers.AutoModelForQuestionAnswering.from_pretrained(module.MODEL).eval()
    tokens, is_token, is_text = map(torch.from_dlpack, inputs)
    out = theirs(tokens, is_token)
    want = torch.stack([out.start_logits, out.end_logits])
    assert_close(scores * inputs[2], want * is_text)
    torch.nn.functional.cross_entropy(
        (want - 1e18 * (1 - is_text)).flatten(0, 1), torch.tensor(spans.ravel())
    ).backward()
    gradients = {key: each.grad for key, each in theirs.named_parameters()}
    for pattern, replacement in module.RENAMES.items():
        gradients = {re.sub(pattern, replacement, key): value for key, value in gradients.items()}
    assert gradients.keys() == net.collect_params().keys()
    for key, parameter in net.collect_params().items():
        # Softmax ignores a shift, so these are zero but for rounding, and take the scale of their layer's weights.
        is_zero = re.search(r"(k_lin|qa_outputs)\.bias|5\.output_layer_norm\.beta", key)
        sibling = gradients[key.replace("bias", "weight").replace("beta", "gamma")]
        assert_close(parameter.grad(), gradients[key], scale=is_zero and float(sibling.abs().max()))


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_distilbert_learns_another_answer(questions, precision):
    module, encodings = questions
    ng.random.seed(0)
    net = module.load(trainable=True)
    net.hybridize()
    place = module.TEXT.index("storm")
    spans = ng.array([[encodings[0].char_to_token(place, 1)]] * 2)
    losses = list(module.fine_tune(net, module.inputs_for(encodings[:1]), spans, 8, precision))
    assert losses[-1] < losses[0] / 4
    with contextlib.nullcontext() if precision == "float32" else ng.autocast(precision):
        assert module.answer(net, encodings[0], module.TEXT) == "storm"


def test_resnet(example):
    import torch
    import transformers

    module = example("image_classification")
    net, x = module.load(), module.PREPARE(module.images.read(module.sample_photograph()))[None]
    net.hybridize()
    theirs = transformers.AutoModelForImageClassification.from_pretrained(module.MODEL).eval()
    assert_close(net(x), theirs(torch.from_dlpack(x)).logits)
    assert "uniform" in theirs.config.id2label[int(net(x).argmax())]


def test_generation_gives_the_same_tokens_and_stops_compiling(example):
    import torch
    import transformers

    module = example("text_generation")
    net, prompt = (
        module.load(),
        example("pretrained").tokenizer_of(module.MODEL).encode("The keeper looked out and").ids,
    )
    net.hybridize()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(module.MODEL).eval()
    want = theirs.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=30, eos_token_id=None)[0].tolist()
    stream = net.generate(prompt)
    tokens, kernels = [*prompt, *itertools.islice(stream, 3)], len(ng.specializations())
    assert [*tokens, *itertools.islice(stream, 27)] == want
    assert (len(net._compiled._traces), len(ng.specializations())) == (2, kernels)
    assert len(list(itertools.islice(stream, 110))) == 110
    assert (len(net._compiled._traces), len(ng.specializations())) == (4, kernels)
    caches = [ng.zeros((2, 12, 64, 64)) for _ in net.h]
    assert_close(net(ng.array(want), ng.arange(len(want)), caches), theirs(torch.tensor([want])).logits[0, -1])
