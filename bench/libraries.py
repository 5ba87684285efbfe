"""The contestants behind one small interface, each using its own best form of every building block."""

import numpy as np


class Numbagrad:
    def __init__(self, threads, compiled):
        import numbagrad as ng

        ng.set_num_threads(threads)
        self.xp, self.nn, self.compiled = ng, ng.nn, compiled
        self.array = ng.array

    def softmax(self, x):
        return self.nn.softmax(x, axis=-1)

    def linear(self, x, w, b):
        return x @ w + b

    def cross_entropy(self, logits, labels):
        return -self.nn.log_softmax(logits)[self.xp.arange(len(labels)), labels].mean()

    def thirds(self, x):
        return self.xp.split(x, 3, axis=1)

    def operator(self, function):
        return function

    def step(self, loss):
        step = self.xp.value_and_grad(loss)
        return self.xp.jit(step, strict=True) if self.compiled else step

    def parameter(self, data):
        return self.array(data)

    def to_numpy(self, x):
        return np.asarray(x)


class Torch:
    def __init__(self, threads, compiled):
        import torch

        torch.set_num_threads(threads)
        self.xp, self.nn, self.compiled = torch, torch.nn.functional, compiled
        self.array, self.cross_entropy = torch.tensor, self.nn.cross_entropy

    def softmax(self, x):
        return self.xp.softmax(x, -1)

    def linear(self, x, w, b):
        return self.xp.addmm(b, x, w) if x.ndim == 2 else x @ w + b

    def thirds(self, x):
        return x.chunk(3, 1)

    def operator(self, function):
        return function

    def step(self, loss):
        forward = self.xp.compile(loss) if self.compiled else loss

        def step(parameters, *data):
            value = forward(parameters, *data)
            return value, self.xp.autograd.grad(value, parameters)

        return step

    def parameter(self, data):
        return self.array(data, requires_grad=True)

    def to_numpy(self, x):
        return x.detach().numpy()


class Jax:
    """Always jitted. It takes its threads from the process's affinity."""

    def __init__(self, threads, compiled):
        import jax

        self.jax, self.xp, self.nn = jax, jax.numpy, jax.nn
        self.array = self.parameter = jax.numpy.array
        self.softmax = jax.nn.softmax

    def linear(self, x, w, b):
        return x @ w + b

    def cross_entropy(self, logits, labels):
        return -self.xp.take_along_axis(self.nn.log_softmax(logits), labels[:, None], 1).mean()

    def thirds(self, x):
        return self.xp.split(x, 3, axis=1)

    def operator(self, function):
        jitted = self.jax.jit(function)
        return lambda *arguments: jitted(*arguments).block_until_ready()

    def step(self, loss):
        jitted = self.jax.jit(self.jax.value_and_grad(loss))

        def step(*arguments):
            result = jitted(*arguments)
            result[0].block_until_ready()  # all outputs of one computation are ready together
            return result

        return step

    def to_numpy(self, x):
        return np.asarray(x)


CONTESTANTS = {
    "numbagrad": (Numbagrad, False),
    "numbagrad.jit": (Numbagrad, True),
    "torch": (Torch, False),
    "torch.compile": (Torch, True),
    "jax.jit": (Jax, True),
}
