"""The libraries behind one small interface, each using its own best form of every building block."""

import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np

from bench import fitting, loading


class Library:
    def __init__(self, compiled, device):
        self.compiled, self.device = compiled, device

    def operator(self, function):
        return function

    def linear(self, x, w, b):
        return x @ w + b

    def thirds(self, x):
        return self.xp.split(x, 3, axis=-1)

    def take_rows(self, table, rows):
        return table[rows]

    def parameter(self, data):
        return self.array(data)

    def trainable(self, x):
        return x

    def cast(self, x, dtype):
        return x.astype(dtype)

    def sorted(self, x):
        return self.xp.sort(x)

    def pad(self, x, rows, columns):
        return self.xp.pad(x, ((rows, rows), (columns, columns)))

    def images(self, data):
        """A NumPy array (batch, channels, rows, columns), in the order in memory that suits the library."""
        return data

    def lstm(self, xs, zeros, input_weights, state_weights, input_bias, state_bias):
        xp, sigmoid = self.xp, self.nn.sigmoid

        def advance(state, from_input):
            i, f, g, o = xp.split(from_input + state[0] @ state_weights.T, 4, -1)
            memory = sigmoid(f) * state[1] + sigmoid(i) * xp.tanh(g)
            return (h := sigmoid(o) * xp.tanh(memory), memory), h

        return self.scan(advance, (zeros, zeros), xs @ input_weights.T + (input_bias + state_bias))[1]

    def allow_float64(self, is_allowed):
        pass

    def wait_for(self, result):
        pass

    def to_numpy(self, x):
        return np.asarray(x)


class Numbagrad(Library):
    def start(self, threads):
        import numbagrad as ng

        ng.set_num_threads(threads)
        self.xp, self.nn, self.array = ng, ng.nn, functools.partial(ng.array, device=self.device)
        self.random = ng.random
        self.softmax, self.gelu, self.layer_norm = ng.nn.softmax, ng.nn.gelu, ng.nn.layer_norm
        self.cross_entropy, self.grad, self.scan, self.add_at = ng.nn.cross_entropy, ng.grad, ng.scan, ng.scatter_add
        if self.device != "cpu":
            self.wait_for = lambda _: ng.cuda.synchronize()

    def conv(self, x, w, b=None, stride=1, padding=1, groups=1):
        return self.nn.conv(x, w, b, stride, padding, groups=groups)

    def batch_norm(self, x, gamma, beta):
        return self.nn.batch_norm(x, None, None, gamma, beta, training=True)

    def relu6(self, x):
        return self.xp.clip(x, 0, 6)

    def solve_triangular(self, a, b, lower):
        return self.xp.linalg.solve_triangular(a, b, lower=lower)

    def top_five(self, x):
        return self.xp.topk(x, 5).values

    def pool(self, x):
        return self.nn.max_pool(x, 2)

    def attend(self, *parts, is_causal=False):
        heads = (part.swapaxes(1, 2) for part in parts)
        return self.nn.scaled_dot_product_attention(*heads, is_causal=is_causal).swapaxes(1, 2)

    def copy(self, to, source):
        to[...] = source
        return to

    def step(self, loss):
        step = self.xp.value_and_grad(loss)
        return self.xp.jit(step, strict=True) if self.compiled else step

    def fitting(self, *arguments):
        from numbagrad import mxnet

        return fitting.epoch(mxnet, *arguments)

    def as_sample(self, image):
        return image

    def image_reader(self, side, mean, std):
        from numbagrad.gluon.data.vision import images, transforms

        steps = [transforms.CenterCrop(side), transforms.ToTensor(), transforms.Normalize(mean, std)]
        prepare = self.xp.jit(transforms.Compose(steps), strict=True)
        return lambda path: prepare(images.read(path))

    def loader(self, samples, batch, workers):
        return self.xp.gluon.data.DataLoader(samples, batch, num_workers=workers)


class Torch(Library):
    def start(self, threads):
        import torch

        torch.set_num_threads(threads)
        self.xp, self.nn, self.array = torch, torch.nn.functional, functools.partial(torch.tensor, device=self.device)
        self.gelu, self.cross_entropy, self.copy = self.nn.gelu, self.nn.cross_entropy, torch.Tensor.copy_
        self.relu6, self.grad = self.nn.relu6, torch.func.grad
        if self.compiled:  # which would otherwise unroll it
            self.lstm = torch.compiler.disable(self.lstm)
        self.logsumexp, self.rsqrt, self.integers = torch.logsumexp, torch.rsqrt, torch.Tensor.long
        if self.device != "cpu":
            self.wait_for = lambda _: torch.cuda.synchronize()
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = False  # float32 is to mean the same for all

    def cast(self, x, dtype):
        return x.to(getattr(self.xp, dtype))

    def conv(self, x, w, b=None, stride=1, padding=1, groups=1):
        return self.nn.conv2d(x, w, b, stride, padding, groups=groups)

    def images(self, data):
        return np.moveaxis(np.moveaxis(data, 1, -1).copy(), -1, 1)  # channels last

    def batch_norm(self, x, gamma, beta):
        return self.nn.batch_norm(x, None, None, gamma, beta, training=True)

    def lstm(self, xs, zeros, *weights):
        """The fused operator behind `torch.nn.LSTM`."""
        settings = {"has_biases": True, "num_layers": 1, "dropout": 0, "bidirectional": False, "batch_first": False}
        return self.xp.lstm(xs, (zeros[None], zeros[None]), weights, train=True, **settings)[0]

    def solve_triangular(self, a, b, lower):
        return self.xp.linalg.solve_triangular(a, b, upper=not lower)

    def trainable(self, x):
        return x.requires_grad_()

    def sorted(self, x):
        return x.sort().values

    def top_five(self, x):
        return x.topk(5).values

    def softmax(self, x):
        return self.xp.softmax(x, -1)

    def layer_norm(self, x, gamma, beta):
        return self.nn.layer_norm(x, gamma.shape, gamma, beta)

    def linear(self, x, w, b):
        if x.ndim == 2:
            return self.xp.addmm(b, x, w)
        return self.xp.addmm(b, x.flatten(0, -2), w).unflatten(0, x.shape[:-1])

    def thirds(self, x):
        return x.chunk(3, -1)

    def take_rows(self, table, rows):
        return table.index_select(0, rows)

    def pool(self, x):
        return self.nn.max_pool2d(x, 2)

    def attend(self, *parts, is_causal=False):
        heads = (part.transpose(1, 2) for part in parts)
        return self.nn.scaled_dot_product_attention(*heads, is_causal=is_causal).transpose(1, 2)

    def pad(self, x, rows, columns):
        return self.nn.pad(x, (columns, columns, rows, rows))

    def add_at(self, x, places, values):
        return x.index_add_(0, places, values)

    def _maybe_compiled(self, function):
        mode = "default" if self.device == "cpu" else "reduce-overhead"  # which replays CUDA graphs
        return self.xp.compile(function, dynamic=False, mode=mode) if self.compiled else function

    def repeat(self, advance, count, state, *constants):
        advance = self._maybe_compiled(advance)
        for _ in range(count):
            state = advance(state, *constants)
        return state

    def scan(self, advance, state, xs, *constants):
        advance, results = self._maybe_compiled(advance), []
        for x in xs:
            state, result = advance(state, x, *constants)
            results.append(result)
        return state, self.xp.stack(results)

    def step(self, loss):
        return self.step_with_loops(self._maybe_compiled(loss))

    def step_with_loops(self, loss):
        """Only the bodies of `repeat` and `scan` are compiled, as `torch.compile` would unroll the loops."""

        def step(parameters, *data):
            value = loss(parameters, *data)
            return value, self.xp.autograd.grad(value, parameters)

        return step

    def parameter(self, data):
        return self.array(data, requires_grad=True)

    def to_numpy(self, x):
        x = self.xp.as_tensor(x).detach().cpu()
        return (x.float() if x.dtype is self.xp.bfloat16 else x).numpy()

    def as_sample(self, image):
        return self.xp.from_numpy(image)

    def image_reader(self, side, mean, std):
        """As torchvision's CenterCrop, ToTensor and Normalize, but in place, and with two passes fewer."""
        mean, std = (255 * self.xp.tensor(each)[:, None, None] for each in (mean, std))

        def read(path):
            pixels = self.xp.from_numpy(loading.middle_of(path, side))
            return pixels.permute(2, 0, 1).contiguous().float().sub_(mean).div_(std)

        return read

    def loader(self, samples, batch, workers, **options):
        make = self.xp.utils.data.DataLoader
        return make(samples, batch, num_workers=workers, multiprocessing_context="fork", **options)


class PersistentTorch(Torch):
    """Its loader's workers are started once, before the epochs that are timed."""

    def loader(self, *arguments):
        return super().loader(*arguments, persistent_workers=True)


class Jax(Library):
    """Always jitted. It takes its threads from the process's affinity."""

    def start(self, threads):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the others need the GPU's memory too
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")  # on a GPU, the default is TF32
        self.wait_for = jax.block_until_ready
        self.jax, self.xp, self.nn, self.array = jax, jax.numpy, jax.nn, jax.numpy.array
        self.softmax, self.gelu = jax.nn.softmax, functools.partial(jax.nn.gelu, approximate=False)
        self.logsumexp, self.rsqrt, self.step_with_loops = jax.nn.logsumexp, jax.lax.rsqrt, self.step
        self.relu6, self.grad, self.solve_triangular = jax.nn.relu6, jax.grad, jax.scipy.linalg.solve_triangular

    def allow_float64(self, is_allowed):
        self.jax.config.update("jax_enable_x64", is_allowed)

    def batch_norm(self, x, gamma, beta):
        return self.nn.standardize(x, (0, 2, 3), epsilon=1e-5) * gamma[:, None, None] + beta[:, None, None]

    def layer_norm(self, x, gamma, beta):
        return self.nn.standardize(x, epsilon=1e-5) * gamma + beta

    def cross_entropy(self, logits, labels):
        return -self.xp.take_along_axis(self.nn.log_softmax(logits), labels[:, None], 1).mean()

    def conv(self, x, w, b=None, stride=1, padding=1, groups=1):
        y = self.jax.lax.conv_general_dilated(x, w, [stride] * 2, [(padding, padding)] * 2, feature_group_count=groups)
        return y if b is None else y + b[:, None, None]

    def pool(self, x):
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")

    def attend(self, *parts, is_causal=False):
        is_fusable = self.device != "cpu" and parts[0].dtype.itemsize == 2
        return self.nn.dot_product_attention(
            *parts, is_causal=is_causal, implementation="cudnn" if is_fusable else None
        )

    def top_five(self, x):
        return self.jax.lax.top_k(x, 5)[0]

    def integers(self, x):
        return x.astype("int32")

    def add_at(self, x, places, values):
        return x.at[places].add(values)

    def repeat(self, advance, count, state, *constants):
        advance = self.jax.checkpoint(advance, prevent_cse=False)  # faster than saving what is inside each step
        return self.jax.lax.fori_loop(0, count, lambda _, state: advance(state, *constants), state)

    def scan(self, advance, state, xs, *constants):
        return self.jax.lax.scan(lambda state, x: advance(state, x, *constants), state, xs)

    def operator(self, function):
        jitted = self.jax.jit(function)
        if self.device != "cpu":  # whose queue is waited for once, as the others' are
            return jitted
        return lambda *arguments: jitted(*arguments).block_until_ready()

    def step(self, loss):
        jitted = self.jax.jit(self.jax.value_and_grad(loss))
        if self.device != "cpu":
            return jitted

        def step(*arguments):
            result = jitted(*arguments)
            result[0].block_until_ready()  # all outputs of one computation are ready together
            return result

        return step


class Numba(Library):
    def start(self, threads):
        import numba

        numba.set_num_threads(threads)
        self.xp, self.array = numba, np.array


class Numpy(Library):
    def start(self, threads):
        self.xp, self.array, self.random = np, np.array, np.random.default_rng(0)


class OnnxRuntime(Library):
    def start(self, threads):
        import onnxruntime

        self.xp, self._threads = onnxruntime, threads

    def session(self, path, sizes):
        """`sizes` fixes the model's open axes, so that it is optimized for static shapes."""
        options = self.xp.SessionOptions()
        options.graph_optimization_level = self.xp.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = self._threads
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        return self.xp.InferenceSession(path, options, ["CPUExecutionProvider"])


class MXNet(Library):
    """In the Python that MXNET_PYTHON names. A call is a whole epoch, beside which the pipe costs nothing."""

    engine = "ThreadedEnginePerDevice"

    def start(self, threads):
        settings = {"OMP_NUM_THREADS": str(threads), "MXNET_ENGINE_TYPE": self.engine, "MXNET_SUBGRAPH_VERBOSE": "0"}
        self._server = subprocess.Popen(
            [os.path.abspath(os.environ["MXNET_PYTHON"]), "-m", "bench.fitting"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env=os.environ | settings,
            text=True,
        )

    def _ask(self, request=None):
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())

    def fitting(self, *arguments):
        self._ask(arguments)
        return lambda: np.array(self._ask(), np.float32)


class NaiveMXNet(MXNet):
    """Without the engine's own threads, which is faster for small operators."""

    engine = "NaiveEngine"


IMPLEMENTATIONS = {
    "numbagrad": (Numbagrad, False),
    "numbagrad.jit": (Numbagrad, True),
    "torch": (Torch, False),
    "torch.compile": (Torch, True),
    "torch, persistent workers": (PersistentTorch, False),
    "jax.jit": (Jax, True),
    "onnxruntime": (OnnxRuntime, True),
    "mxnet": (MXNet, True),
    "mxnet, naive engine": (NaiveMXNet, True),
    "numpy": (Numpy, False),
    "numba": (Numba, True),
    "numba.vectorize": (Numba, True),
}
