"""Lists every public name with its parameters. Run it to add new ones to `stored/public.txt`; it never drops one."""

import importlib
import inspect
import json
from pathlib import Path

import numbagrad as ng

RECORD = Path(__file__).parents[1] / "stored" / "public.txt"
# The parameters of names that were recorded with `*` and `**` in their place. Those functions either refused every
# call, or passed their arguments on to these very parameters.
SPELLED_OUT = RECORD.with_name("spelled_out.txt")
_GLUON = "nn rnn loss metric utils data data.batchify data.vision data.vision.transforms".split()
_MXNET = """nd nd.random nd.linalg nd.contrib nd.image np np.random np.linalg npx npx.random autograd gluon init
    optimizer lr_scheduler metric io random image model mod kv sym test_utils amp callback executor monitor name
    operator profiler recordio rnn runtime viz gluon.model_zoo.vision""".split()
MODULES = [
    *"autograd cuda fft linalg nn onnx random special testing tree gluon".split(),
    *(f"gluon.{name}" for name in [*_GLUON, "data.vision.images", "distributed", "init", "lr_scheduler", "optimizer"]),
    "mxnet",
    *(f"mxnet.{name}" for name in [*_MXNET, *(f"gluon.{each}" for each in _GLUON)]),
]
_PLAIN = (type(None), bool, int, float, str, tuple)


def parameters_of(value):
    """As they would be written, without annotations; or None if that is not a function or class of ours."""
    if not callable(value) or not getattr(value, "__module__", "").startswith("numbagrad"):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    written = []
    for each in parameters:
        mark = {each.POSITIONAL_ONLY: "/", each.VAR_POSITIONAL: "*", each.KEYWORD_ONLY: ":", each.VAR_KEYWORD: "**"}
        default = repr(each.default) if isinstance(each.default, _PLAIN) else "..."
        name = "" if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL, each.VAR_KEYWORD) else each.name
        written.append(mark.get(each.kind, "") + name + ("" if each.default is each.empty else f"={default}"))
    return written


def find(path):
    value = importlib.import_module("numbagrad.mxnet") and ng
    for name in path.split("."):
        value = getattr(value, name)
    return value


def _public_in(module):
    if "__all__" in vars(module):
        return sorted(module.__all__)
    homes = {name: getattr(value, "__module__", None) for name, value in vars(module).items() if name[0] != "_"}
    return sorted(name for name, home in homes.items() if str(home).startswith("numbagrad.mxnet"))


def current():
    """A method is listed under the first class that has it."""
    found, seen = {}, set()
    for prefix, module in [("", ng), *((f"{path}.", find(path)) for path in MODULES)]:
        for name in _public_in(module):
            found[prefix + name] = parameters_of(value := getattr(module, name))
            for kind in value.__mro__ if isinstance(value, type) else ():
                if kind not in seen and kind.__module__.startswith("numbagrad"):
                    seen.add(kind)
                    members = (member for member in vars(kind) if member[0] != "_" and hasattr(value, member))
                    found |= {f"{prefix}{name}.{each}": parameters_of(getattr(value, each)) for each in members}
    return found


def recorded(file=RECORD):
    return dict(map(json.loads, file.read_text("utf-8").splitlines()))


if __name__ == "__main__":
    RECORD.touch()
    RECORD.write_text("".join(json.dumps(row) + "\n" for row in sorted((current() | recorded()).items())), "utf-8")
