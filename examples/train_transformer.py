"""Trains a small character-level transformer, with the whole step in one compiled function, and samples from it."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import numbagrad as ng
from numbagrad.gluon import HybridBlock, Trainer, lr_scheduler, nn
from numbagrad.gluon.utils import clip_global_norm

CONTEXT, BATCH, WIDTH, HEADS, LAYERS, DROPOUT = 32, 16, 64, 4, 2, 0.05


class Layer(HybridBlock):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp, self.dropout = nn.LayerNorm(), nn.LayerNorm(), nn.Dropout(DROPOUT)
        self.split, self.join = nn.Dense(3 * WIDTH, flatten=False), nn.Dense(WIDTH, flatten=False)
        self.widen, self.narrow = nn.Dense(4 * WIDTH, flatten=False), nn.Dense(WIDTH, flatten=False)

    def forward(self, x):
        parts = self.split(self.before_attention(x)).reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        mixed = ng.nn.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.dropout(self.join(mixed.swapaxes(1, 2).reshape(x.shape)))
        return x + self.dropout(self.narrow(ng.nn.relu(self.widen(self.before_mlp(x)))))


class Transformer(HybridBlock):
    def __init__(self, characters):
        super().__init__()
        self.characters, self.positions = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.HybridSequential(*(Layer() for _ in range(LAYERS)))
        self.norm, self.scores = nn.LayerNorm(), nn.Dense(characters, flatten=False)

    def forward(self, codes):
        """At each position of (batch, CONTEXT), the scores of the character that comes next."""
        x = self.characters(codes) + self.positions(ng.arange(CONTEXT))
        return self.scores(self.norm(self.layers(x)))


def train(net, codes, steps, generator):
    parameters = net.collect_params()
    schedule = lr_scheduler.CosineScheduler(steps, base_lr=6e-3, final_lr=3e-4, warmup_steps=steps // 10)
    trainer = Trainer(parameters, "adamw", {"lr_scheduler": schedule, "wd": 0.01})

    @ng.jit(strict=True)
    def step(windows):
        with ng.autograd.record():
            scores = net(windows[:, :-1])
            loss = ng.nn.cross_entropy(scores.reshape(BATCH * CONTEXT, -1), windows[:, 1:].reshape(-1)).mean()
        loss.backward()
        clip_global_norm([each.grad() for each in parameters.values()], 1.0)
        trainer.step(1)
        return loss

    losses = []
    for number in range(1, steps + 1):
        starts = generator.integers(len(codes) - CONTEXT, size=(BATCH, 1))
        losses.append(step(codes[starts + np.arange(CONTEXT + 1)]).item())
        if number % max(steps // 10, 1) == 0:
            print(f"step {number}: loss {np.mean(losses):.3f}, learning rate {trainer.learning_rate:.5f}")
            losses.clear()


def sample(net, start, length, generator, temperature=0.7):
    """`start`, which is CONTEXT codes, and `length` more."""
    codes = list(start)
    for _ in range(length):
        scores = net(ng.array([codes[-CONTEXT:]])).asnumpy()[0, -1]
        codes.append(int(np.argmax(scores / temperature + generator.gumbel(size=scores.shape))))
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text; by default the topics of Python's help()")
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    text = options.file.read_text("utf-8") if options.file else " ".join(" ".join(topics.values()).split())
    if len(text) <= CONTEXT or options.steps < 1:
        parser.error(f"it takes a text of more than {CONTEXT} characters, and at least one step")
    alphabet = {character: code for code, character in enumerate(sorted(set(text)))}
    codes, generator = np.array([alphabet[character] for character in text]), np.random.default_rng(0)

    ng.random.seed(0)
    net = Transformer(len(alphabet))
    net.initialize("xavier")
    net.hybridize()
    train(net, codes, options.steps, generator)
    characters = list(alphabet)
    print("".join(characters[code] for code in sample(net, codes[:CONTEXT].tolist(), 300, generator)))


if __name__ == "__main__":
    main()
