"""One of everything that users can pickle, made through public names alone, so that any release can make it.

Run this under a release, with a folder of `tests/stored`, to write its `pickles.xz`.
"""

import contextlib
import inspect
import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import public_surface

import numbagrad as ng
from numbagrad import mxnet as mx

FILE = "pickles.xz"
# For the parameters of constructors that have no default
_ARGUMENTS = {
    **dict.fromkeys("units channels kernel_size hidden_size input_dim output_dim size length step".split(), 2),
    **dict.fromkeys("projection_size interval max_update batch_size factor width height w h x y value".split(), 1),
    **dict.fromkeys("rate alpha brightness contrast saturation hue p rotation_degrees area alphastd".split(), 0.5),
    **dict.fromkeys("mean std eigval eigvec".split(), 1.0),
    **dict.fromkeys(["angle_limits", "ratio"], (1, 2)),
    **dict.fromkeys(["fn", "feval"], np.equal),
    **dict.fromkeys(["ts", "dataset", "patterns", "initializers", "transforms"], ()),
    **{"activation": "relu", "function": "tanh", "name": "a", "device_type": "cpu", "shape": (2,), "param": {}},
    **{"data": np.arange(4), "sampler": range(4)},
}


def functions_and_classes():
    """By public path."""
    return {path: value for path in public_surface.recorded() if callable(value := public_surface.find(path))}


def _instance(path, kind):
    cells = mx.rnn if path.startswith("mxnet.rnn.") else (mx if path.startswith("mxnet.") else ng).gluon.rnn
    given = _ARGUMENTS | {name: cells.GRUCell(2) for name in ("base_cell", "l_cell", "r_cell")}
    given |= {"value": [1]} if path == "mxnet.gluon.Constant" else {}  # 0.1 gave a number the shape (1,)
    native = next((base for base in kind.__mro__ if base.__module__.startswith("numbagrad.gluon")), kind)
    for source in (kind, native):
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):
            parameters = inspect.signature(source).parameters.values()
            needed = [each.name for each in parameters if each.default is each.empty and each.name in given]
            return kind(*[given[name] for name in needed])
    return None


def _is_our_class(value):
    return isinstance(value, type) and value.__module__.startswith("numbagrad")


def instances():
    """By public path, one of each class that needs neither files nor other processes."""
    left_out = ("MNIST", "MNISTIter", "CIFAR10", "CIFAR100", "ImageFolderDataset", "Workers")
    found = {path: kind for path, kind in functions_and_classes().items() if _is_our_class(kind)}
    paths = {kind: path for path, kind in found.items() if not path.endswith(left_out)}
    return {path: made for kind, path in paths.items() if (made := _instance(path, kind)) is not None}


class Doubling(ng.autograd.Function):
    def forward(self, x):
        return 2 * x

    def backward(self, gradient):
        return 2 * gradient


def _model(gluon):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(2), gluon.nn.BatchNorm(), gluon.nn.HybridLambda(ng.tanh if gluon is ng.gluon else "tanh"))
    return net


def _models(gluon, array):
    """At each stage of their lives. The weights are 0.5."""
    made = {stage: _model(gluon) for stage in ("new", "deferred", "called", "hybridized")}
    made |= {"lstm": gluon.rnn.LSTM(2), "zoneout": gluon.rnn.ZoneoutCell(gluon.rnn.GRUCell(2), 0.5)}
    for stage, net in made.items():
        if stage != "new":
            net.initialize(ng.gluon.init.Constant(0.5))
    made["hybridized"].hybridize()
    made["called"](array([[1.0, 2, 3]]))
    made["hybridized"](array([[1.0, 2, 3]]))
    made["lstm"](array([[[1.0, 2, 3]]]))
    made["zoneout"].unroll(1, array([[[1.0, 2, 3]]]))
    return made


def _training(gluon, optimizers, array):
    layer = gluon.nn.Dense(1, in_units=3, use_bias=False, weight_initializer="ones")
    layer.initialize()
    settings = {"lr_scheduler": ng.gluon.lr_scheduler.FactorScheduler(1, 0.5), "learning_rate": 0.5}
    optimizer, weight = optimizers.create("adam"), array([1.0, 2])
    optimizer.update(0, weight, array([1.0, 1]), state := optimizer.create_state(0, weight))
    made = {
        "trainer": (layer, gluon.Trainer(layer.collect_params(), "sgd", settings, loss_scale=8)),
        "optimizer": (optimizer, state),
        "constant": gluon.Constant(array([1.0])),
    }
    for name in ("F1", "PCC", "PearsonCorrelation", "Accuracy"):
        made[name] = getattr(gluon.metric, name)()
        made[name].update([np.array([0, 1, 1])], [np.array([0.0, 1, 0])])
    samples = gluon.data.ArrayDataset(array([[1.0], [2], [3]]), np.arange(3))
    return made | {
        "loader": gluon.data.DataLoader(samples.take(2).transform_first(ng.flip if gluon is ng.gluon else abs), 2),
        "scheduler": ng.gluon.lr_scheduler.MultiFactorScheduler([1, 2]),
        "transforms": gluon.data.vision.transforms.Compose([gluon.data.vision.transforms.ToTensor()]),
    }


def _results():
    matrix = ng.array([[2.0, 0], [0, 1]])
    made = {name: getattr(ng.linalg, name)(matrix) for name in ("eig", "eigh", "qr", "slogdet", "svd")}
    made |= {name: getattr(ng, name)(matrix) for name in ("unique_all", "unique_counts", "unique_inverse")}
    made |= {"topk": ng.topk(matrix, 1), "finfo": ng.finfo("float32"), "iinfo": ng.iinfo("int8")}
    return made | {"namespace_info": ng.__array_namespace_info__(), "half": matrix.astype("bfloat16")}


def _errors():
    made = {}
    for name, cause in {"too_big": lambda: ng.zeros((1 << 40,) * 2), "mxnet": lambda: mx.nd.zeros(-2)}.items():
        try:
            cause()
        except Exception as error:
            made[name] = error
    return made


def objects_in_use():
    folder = Path(__file__).parents[1] / "stored" / "0.1"
    imported = mx.gluon.SymbolBlock.imports(folder / "model-symbol.json", ["data"], folder / "model-0000.params")
    with ng.profile() as profile:
        ng.ones(2)
    groups = {
        "gluon": _models(ng.gluon, ng.array) | _training(ng.gluon, ng.gluon.optimizer, ng.array),
        "mxnet": _models(mx.gluon, mx.nd.array) | _training(mx.gluon, mx.optimizer, mx.nd.array),
        "results": _results(),
        "errors": _errors(),
        "other": {
            "imported": imported,
            "module": mx.mod.Module(mx.sym.load(folder / "model-symbol.json")),
            "profile": profile,
            "updater": mx.optimizer.get_updater(mx.optimizer.SGD()),
            "np": mx.np.array([1, 2]),
            "jit": ng.jit(ng.tanh),
            "function": Doubling(),
            "record": ng.autograd.record(),
            "specialization": ng.Specialization("add", "cpu", (0, 0), "contiguous", False, 0.0),
        },
    }
    return {f"{group} {name}": value for group, values in groups.items() for name, value in values.items()}


def _pickled(values):
    """Those that this release can both write and read."""
    found = {}
    for name, value in values.items():
        with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
            pickle.loads(data := pickle.dumps(value, 4))
            found[name] = data
    return found


def stored(folder):
    """Each group's pickles by name."""
    return pickle.loads(lzma.decompress((folder / FILE).read_bytes()))


if __name__ == "__main__":
    import pickles  # for the pickles to name this module, and not __main__

    makers = pickles.functions_and_classes, pickles.instances, pickles.objects_in_use
    groups = {make.__name__: _pickled(make()) for make in makers}
    Path(sys.argv[1], FILE).write_bytes(lzma.compress(pickle.dumps(groups, 4)))
