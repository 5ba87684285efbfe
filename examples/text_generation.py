"""Continues a text with DistilGPT2, greedily, with a cache of keys and values."""

import argparse
import itertools

import pretrained

import numbagrad as ng
from numbagrad.gluon import HybridBlock, nn

MODEL = "distilbert/distilgpt2"
RENAMES = {
    r"^transformer\.": "",
    r"attn\.c_": "attention_",
    r"mlp\.c_": "mlp_",
    r"(ln_\w+)\.weight": r"\1.gamma",
    r"(ln_\w+)\.bias": r"\1.beta",
}
BLOCK = 64  # positions by which the cache grows. Within one block, all shapes stay the same


class DecoderLayer(HybridBlock):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.ln_1, self.ln_2 = heads, nn.LayerNorm(), nn.LayerNorm()
        self.attention_attn, self.attention_proj = nn.Dense(3 * width, flatten=False), nn.Dense(width, flatten=False)
        self.mlp_fc, self.mlp_proj = nn.Dense(4 * width, flatten=False), nn.Dense(width, flatten=False)

    def forward(self, x, positions, cache):
        """`x` is (tokens, width). `cache`, (2, heads, capacity, features), gains their keys and values."""
        parts = self.attention_attn(self.ln_1(x)).reshape(len(x), 3, self.heads, -1).transpose(1, 2, 0, 3)
        cache[:, :, positions] = parts[1:]
        is_earlier = ng.arange(cache.shape[2]) <= positions[:, None]
        mixed = ng.nn.scaled_dot_product_attention(parts[0], cache[0], cache[1], is_earlier)
        x = x + self.attention_proj(mixed.swapaxes(0, 1).reshape(x.shape))
        return x + self.mlp_proj(ng.nn.gelu(self.mlp_fc(self.ln_2(x)), approximate=True))


class Decoder(HybridBlock):
    def __init__(self, settings):
        super().__init__()
        width, self.settings = settings.n_embd, settings
        self.wte, self.wpe = nn.Embedding(settings.vocab_size, width), nn.Embedding(settings.n_positions, width)
        self.h = nn.HybridSequential(*(DecoderLayer(width, settings.n_head) for _ in range(settings.n_layer)))
        self.ln_f = nn.LayerNorm()

    def forward(self, tokens, positions, caches):
        """The scores of the token that comes next."""
        x = self.wte(tokens) + self.wpe(positions)
        for layer, cache in zip(self.h, caches, strict=True):
            x = layer(x, positions, cache)
        return self.wte.weight.data() @ self.ln_f(x[-1])

    def generate(self, prompt):
        """Yields token after token, for as many positions as the model has."""
        heads, tokens, length = self.settings.n_head, list(prompt), 0
        caches = [ng.zeros((2, heads, 0, self.settings.n_embd // heads)) for _ in self.h]
        while length + len(tokens) <= self.settings.n_positions:
            if (lacking := length + len(tokens) - caches[0].shape[2]) > 0:
                caches = [ng.pad(each, ((0, 0), (0, 0), (0, lacking + -lacking % BLOCK), (0, 0))) for each in caches]
            scores = self(ng.array(tokens), ng.arange(length, length + len(tokens)), caches)
            length, tokens = length + len(tokens), [int(scores.argmax())]
            yield tokens[0]


def load(model=MODEL):
    weights = pretrained.weights_of(model, RENAMES)
    transposed = {key: x.T for key, x in weights.items() if key.startswith("h.") and key.endswith(".weight")}
    return pretrained.loaded(Decoder(pretrained.settings_of(model)), weights | transposed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper looked out to sea and")
    parser.add_argument("--tokens", type=int, default=30)
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    options = parser.parse_args()
    net, tokenizer = load(options.model), pretrained.tokenizer_of(options.model)
    net.hybridize()
    if not (prompt := tokenizer.encode(options.prompt).ids):
        parser.error("the prompt is empty")
    print(tokenizer.decode([*prompt, *itertools.islice(net.generate(prompt), options.tokens)]))


if __name__ == "__main__":
    main()
