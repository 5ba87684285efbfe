"""GluonNLP's models, samplers and optimizer."""

import numpy as np
from harness import integers, library, main, mx, normal, weighted_sum

# isort: split
import gluonnlp as nlp

VOCABULARY = nlp.vocab.BERTVocab(nlp.data.count_tokens("abcdefghijklmno"))
WORDS = len(VOCABULARY)
LENGTHS = mx.nd.array([6, 4])
SMALL_BERT = {"num_layers": 2, "units": 16, "embed_size": 16, "hidden_size": 32, "num_heads": 2, "dropout": 0.0}


def bert(run):
    options = {"vocab": VOCABULARY, "pretrained": False, "hparam_allow_override": True}
    net, _ = nlp.model.get_model("bert_12_768_12", **options, **SMALL_BERT)
    inputs = integers(WORDS, 2, 6), integers(2, 2, 6), LENGTHS, integers(4, 2, 2)
    path, labels, masked = run.path(), integers(2, 2), integers(WORDS, 2, 2)
    if run.is_writer:
        net.initialize(mx.init.Normal(0.3))
        net(*inputs)
        net.save_parameters(path)
    else:
        net.load_parameters(path)
    run.hybridize(net)
    run.keep("outputs", net(*inputs))
    loss = mx.gluon.loss.SoftmaxCELoss()

    def pretraining():
        _, _, follows, words = net(*inputs)
        return loss(follows, labels), loss(words, masked)

    run.train(net, pretraining, "bertadam", steps=3)


def bert_classifier(run):
    """The loop of GluonNLP's script for fine-tuning."""
    options = {"vocab": VOCABULARY, "pretrained": False, "use_decoder": False, "use_classifier": False}
    base, _ = nlp.model.get_model("bert_12_768_12", hparam_allow_override=True, **options, **SMALL_BERT)
    net, labels = nlp.model.BERTClassifier(base), mx.nd.array([0, 1])
    transform = nlp.data.BERTSentenceTransform(nlp.data.BERTTokenizer(VOCABULARY), 8, pad=False)
    data = [transform(each) for each in [("a b c", "d"), ("e", "f")]]
    batchify = nlp.data.batchify.Tuple(
        *[kind() for kind in (nlp.data.batchify.Pad, nlp.data.batchify.Stack, nlp.data.batchify.Pad)]
    )
    ((words, lengths, kinds),) = mx.gluon.data.DataLoader(data, 2, batchify_fn=batchify)
    inputs = [x.as_in_context(mx.cpu()).astype("float32") for x in (words, kinds, lengths)]
    run.prepare(net, *inputs, init=nlp.initializer.TruncNorm(stdev=0.3))
    trainer = mx.gluon.Trainer(net.collect_params(), "bertadam", {"wd": 0.01, "epsilon": 1e-4}, update_on_kvstore=False)
    for each in net.collect_params(".*beta|.*gamma|.*bias").values():
        each.wd_mult = 0.0
    learned = [each for each in net.collect_params().values() if each.grad_req != "null"]
    for step in range(4):
        trainer.set_learning_rate(0.01 / (1 + step))
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCELoss()(net(*inputs), labels).mean()
        loss.backward()
        trainer.allreduce_grads()
        norm = nlp.utils.clip_grad_global_norm(learned, 1)
        trainer.update(1)
        run.keep(f"step {step}", [loss, norm], 1e-3)
    run.keep_parameters("weights", net, lambda p: p.data(), 1e-3)


def language_model(run, kind):
    if kind == "awd":
        net = nlp.model.train.AWDRNN("lstm", WORDS, 8, 12, 2, True, 0, 1e-9, 0, 0, 1e-9)
    else:
        net = nlp.model.StandardRNN(kind, WORDS, 8, 8, 2, 0, True)
    words, targets = integers(WORDS, 5, 2), integers(WORDS, 5, 2)
    states = net.begin_state(batch_size=2, func=mx.nd.zeros)
    run.prepare(net, words, states)
    run.keep("outputs", net(words, states))
    run.train(net, lambda: mx.gluon.loss.SoftmaxCELoss()(net(words, states)[0], targets), steps=2)


def weight_drop(run):
    """With all recurrent weights dropped, training is not random."""
    net, x = mx.gluon.nn.HybridSequential(), normal(3, 2, 4)
    net.add(mx.gluon.rnn.LSTM(4, bidirectional=True), mx.gluon.nn.Dense(3))
    nlp.model.utils.apply_weight_drop(net, "l0_h2h_weight", 1 - 1e-7)
    run.prepare(net, x)
    run.keep("outputs", net(x))
    run.train(net, lambda: weighted_sum(net(x)), steps=2)


def big_language_model(run):
    net = nlp.model.train.BigRNN(WORDS, 6, 8, 1, 6, 3, sparse_weight=False, sparse_grad=False)
    words, labels = integers(WORDS, 4, 2), integers(WORDS, 4, 2)
    inputs = (
        words,
        labels,
        net.begin_state(batch_size=2, func=mx.nd.zeros),
        (mx.nd.array([1, 5, 7]), mx.nd.ones(3), mx.nd.ones((4, 2))),
    )
    run.prepare(net, *inputs)
    run.train(net, lambda: weighted_sum(net(*inputs)[0].softmax()))


def transformer(run):
    coders = nlp.model.transformer.get_transformer_encoder_decoder(1, 2, units=8, hidden_size=16)
    net = nlp.model.translation.NMTModel(
        VOCABULARY, VOCABULARY, *coders, embed_size=8, share_embed=True, tie_weights=True
    )
    source, target = integers(WORDS, 2, 6), integers(WORDS, 2, 6)
    run.prepare(net, source, target, LENGTHS, LENGTHS)
    smooth, loss = nlp.loss.LabelSmoothing(units=WORDS), nlp.loss.MaskedSoftmaxCELoss(sparse_label=False)
    run.train(net, lambda: loss(net(source, target, LENGTHS, LENGTHS)[0], smooth(target), LENGTHS))
    states = net.decoder.init_state_from_encoder(net.encode(source, valid_length=LENGTHS)[0], LENGTHS)

    def step(words, states):
        scores, states, _ = net.decode_step(words, states)
        return scores.log_softmax(), states

    run.keep("beams", nlp.model.BeamSearchSampler(3, step, 1, max_length=4)(mx.nd.array([2, 2]), states))


def samplers(run):
    class Decoder(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.embed, self.cell, self.out = mx.gluon.nn.Embedding(9, 4), mx.gluon.rnn.GRUCell(6), mx.gluon.nn.Dense(9)

        def hybrid_forward(self, F, words, states):
            x, states = self.cell(self.embed(words), states)
            return self.out(x).log_softmax(), states

        def state_info(self, *arguments, **options):
            return self.cell.state_info(*arguments, **options)

    net, inputs = Decoder(), (mx.nd.array([2, 3]), [normal(2, 6)])
    run.prepare(net, *inputs, init=mx.init.Normal(1))
    run.keep("beams", nlp.model.BeamSearchSampler(3, net, 1, max_length=5)(*inputs))
    run.keep("greedy", nlp.model.SequenceSampler(2, net, 1, max_length=5, top_k=1)(*inputs)[0])
    sampler = nlp.model.HybridBeamSearchSampler(2, 3, net, 1, max_length=5, vocab_size=9)
    run.keep("in a loop", sampler(*inputs))
    sampler.hybridize(library == "ours")  # MXNet cannot infer its shapes
    run.keep("compiled", sampler(*inputs))


def blocks(run):
    model, query, keys = nlp.model, normal(2, 3, 8), normal(2, 4, 8)
    mask = mx.nd.array(np.tril(np.ones((2, 3, 4))))
    for net, *inputs in [
        (model.DotProductAttentionCell(8, luong_style=True), query, keys, keys, mask),
        (model.DotProductAttentionCell(normalized=True, units=4), query, keys),
        (model.MLPAttentionCell(4, normalized=True), query, keys, keys, mask),
        (model.MultiHeadAttentionCell(model.DotProductAttentionCell(), 8, 8, 8, 2), query, keys, keys, mask),
        (model.ConvolutionalEncoder(8, (3, 4), (1, 2), output_size=5), normal(4, 2, 8)),
        (model.PositionwiseFFN(units=8, hidden_size=4, activation="approx_gelu"), query),
    ]:
        run.prepare(net, *inputs)
        run.keep("outputs", net(*inputs))
        run.train(net, lambda net=net, inputs=inputs: weighted_sum(net(*inputs)))


def elmo(run):
    """It writes into the lists of states that it is given, unless it is hybridized."""
    net = nlp.model.ELMoBiLM("lstmpc", 4, [[1, 3], [2, 3]], 4, 10, 1, "relu", 5, 4, 6, 4, 2, 3, 3)
    characters = mx.nd.array(np.random.rand(2, 3, 10).argsort()[..., :5])  # tied maxima share their gradient here
    run.prepare(net, characters, net.begin_state(mx.nd.zeros, batch_size=2))
    states = net.begin_state(mx.nd.zeros, batch_size=2)
    run.keep("outputs", net(characters, states))
    run.train(net, lambda: weighted_sum(net(characters, states)[0]))


def loaders(run):
    data = mx.gluon.data.SimpleDataset([(np.arange(1 + n % 5), n) for n in range(12)])
    sampler = nlp.data.FixedBucketSampler([len(words) for words, _ in data], 2, num_buckets=2, num_shards=2)
    batchify = nlp.data.batchify.Tuple(nlp.data.batchify.Pad(pad_val=0, ret_length=True), nlp.data.batchify.Stack())
    for workers in (0, 1):
        loader = nlp.data.ShardedDataLoader(data, batch_sampler=sampler, batchify_fn=batchify, num_workers=workers)
        run.keep("shards", list(loader))
    run.keep("corpus", list(nlp.data.batchify.CorpusBPTTBatchify(VOCABULARY, 3, 2)(list("abcdefghijklmno"))))


def cache(run):
    base = nlp.model.StandardRNN("lstm", WORDS, 8, 8, 1, 0, False)
    words, targets = integers(WORDS, 4, 1), integers(WORDS, 4, 1)
    run.prepare(base, words)
    run.keep("outputs", nlp.model.train.CacheCell(base, WORDS, 2, 0.6, 0.2)(words, targets, None, None))


def threads(run):
    net, x = mx.gluon.nn.Dense(2), normal(4, 3)
    run.prepare(net, x)
    net.collect_params().reset_ctx(places := [mx.cpu(0), mx.cpu(1)])
    net.collect_params().setattr("grad_req", "add")

    class Task(nlp.utils.Parallelizable):
        def forward_backward(self, part):
            with mx.autograd.record():
                loss = net(part).square().sum()
            loss.backward()

    parallel, trainer = (
        nlp.utils.Parallel(2, Task()),
        mx.gluon.Trainer(net.collect_params(), "bertadam", update_on_kvstore=False),
    )
    for _ in range(3):
        for part in mx.gluon.utils.split_and_load(x, places):
            parallel.put(part)
        parallel.get(), parallel.get()
        trainer.allreduce_grads()
        run.keep("norm", nlp.utils.clip_grad_global_norm(net.collect_params().values(), 1))
        trainer.update(1)
        net.collect_params().zero_grad()
    run.keep("weights", net.weight.list_data())


def embeddings(run):
    path = run.folder / "vectors.txt"
    path.write_text("".join(f"{word} {' '.join(map(str, np.random.randn(4)))}\n" for word in "abcdef"))
    vocabulary = nlp.Vocab(nlp.data.count_tokens("abcdx"))
    vocabulary.set_embedding(nlp.embedding.TokenEmbedding.from_file(str(path)))
    vectors = vocabulary.embedding.idx_to_vec
    run.keep("vectors", [vectors, vocabulary.embedding[["a", "x"]]])
    similar = nlp.embedding.evaluation.WordEmbeddingSimilarity(vectors)
    analogy = nlp.embedding.evaluation.WordEmbeddingAnalogy(vectors, k=1)
    for net in (similar, analogy):
        net.initialize()
    words = [mx.nd.array([index]) for index in (4, 5, 6)]
    run.keep("evaluation", [similar(*words[:2]), analogy(*words)])
    accuracy = nlp.metric.MaskedAccuracy()
    accuracy.update([integers(3, 9)], [normal(9, 3)], [integers(2, 9)])
    run.keep("accuracy", accuracy.get()[1])


main(globals())
