"""The API reference, made from the imported package, so that a new public name appears by itself.

mkdocstrings reads source, in which it cannot follow star imports, decorators and names that are loaded on demand.
So it is given stubs: each public name where users find it, with the signature and the docstring that it really has.
"""

import functools
import importlib
import inspect
import re
import textwrap
from collections import defaultdict

import numbagrad as ng

# The pages of the top-level names, each with the modules that define them. The longest match wins.
TOPICS = {
    "Array": "core.arrays",
    "Creating arrays": "ops.creation ops.constructors ops.grids ops.progressions ops.brackets ops.dlpack",
    "Dtypes and constants": "ops.casting ops.inspection",
    "Shapes and joining": """ops.shaping ops.slicing ops.stacking ops.manipulation ops.repeating ops.resizing
        ops.queries ops.linalg.diagonals""",
    "Indexing": "ops.indexing ops.index_arrays ops.scattering ops.scatter_extremes ops.choosing ops.putting",
    "Elementwise maths": "ops.maths ops.complex_parts ops.phases ops.closeness",
    "Reductions and statistics": "ops.reductions ops.statistics ops.quantiles ops.scans ops.moments ops.histograms",
    "Sorting and searching": "ops.sorting ops.orderings ops.searching ops.selection ops.sets",
    "Products": "ops.products ops.linalg",
    "Calculus and signals": "ops.calculus ops.signals ops.polynomials",
    "Gradients": "autograd transforms.forward transforms.jacobians transforms.objectives",
    "jit, vmap and loops": "transforms",
    "Your own functions": "user",
    "PyTorch and JAX": "user.bridges",
    "Memory and debugging": "transforms.autocast transforms.checkpoint transforms.profiler transforms.nan_detection",
    "Files": "io",
    "Settings": "settings kernels ops.numpy_names",
    "Other functions": "",
}
# Public, but left out of their parents' `__all__`.
UNLISTED_MODULES = ["numbagrad.gluon.data.vision.images"]
_LITERALS = (type(None), bool, int, float, str, tuple)
_RETURNS = re.compile(r"^Returns:\n((?: +.*\n?)+)", re.M)
_FULL_NAME = re.compile(r"`(numbagrad\.[\w.]+)`")


def _modules_from(module, path):
    yield path, module
    for name in sorted(module.__all__):
        if inspect.ismodule(value := getattr(module, name)):
            yield from _modules_from(value, f"{path}.{name}")


@functools.cache
def modules():
    return dict(_modules_from(ng, "numbagrad")) | {path: importlib.import_module(path) for path in UNLISTED_MODULES}


def names_in(module):
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: value for name, value in values.items() if not inspect.ismodule(value)}


def _unbound(value):
    return value.func if isinstance(value, functools.partial) else value


def is_ours(value):
    return str(getattr(_unbound(value), "__module__", "")).startswith("numbagrad")


def docstring_of(value):
    """An overriding method without one has that of its base."""
    return inspect.getdoc(_unbound(value))


@functools.cache
def _homes():
    """By each object's id, the path under which it is described: its own name, in the first module that has it."""
    paths = [(path, name, value) for path, module in modules().items() for name, value in names_in(module).items()]
    paths.sort(key=lambda each: each[1] != getattr(each[2], "__name__", None))
    return {id(value): f"{path}.{name}" for path, name, value in reversed(paths)}


def members_of(kind):
    """Its public members, with those of private bases. Public bases have entries of their own."""
    members = {}
    for base in kind.__mro__:
        described_elsewhere = any(issubclass(each, base) and id(each) in _homes() for each in kind.__mro__[1:])
        if is_ours(base) and not described_elsewhere:
            members |= {name: value for name, value in vars(base).items() if name[0] != "_" and name not in members}
    return members


class _Verbatim(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty or isinstance(value, _LITERALS):
        return value
    return _Verbatim(getattr(value, "__name__", "...").replace("<lambda>", "..."))


def _signature(function):
    """A wrapper's own, unless it only passes its arguments on. Without annotations, as most are private aliases."""
    is_generic = not inspect.isfunction(function) or function.__code__.co_flags & inspect.CO_VARARGS
    parameters = inspect.signature(function, follow_wrapped=bool(is_generic)).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters])


def _method_signature(kind, name):
    signature = _signature(getattr(kind, name))
    if kind is ng.Array and list(signature.parameters) == ["self", "arguments", "options"]:
        _, *rest = _signature(getattr(ng, name)).parameters.values()  # it passes them on to that function
        return inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *rest])
    return signature


def _constructor_signature(kind, name):
    """One that starts with `*arguments` passes those on to its base, whose parameters are shown in their place."""
    own, *inherited = (
        list(_signature(vars(each)[name]).parameters.values()) for each in kind.__mro__ if name in vars(each)
    )
    if [p.name for p in own[1:2]] == ["arguments"]:
        own = [p for p in inherited[0] if p.kind is p.POSITIONAL_OR_KEYWORD] + own[2:]
    return inspect.Signature(own)


def _text(docstring):
    """As source. Full names become links; results have no types here, so their section becomes a paragraph."""
    text = _RETURNS.sub(lambda match: f"**Returns:** {' '.join(match[1].split())}\n", docstring)
    text = _FULL_NAME.sub(lambda match: f"[{match[0]}][]" if match[1] in _homes().values() else match[0], text)
    return f"{text!r}\n"


def _function(name, signature, docstring):
    return f"def {name}{signature}:\n    {_text(docstring or '')}"


def _public_base(kind):
    return next((each for each in kind.__mro__[1:] if id(each) in _homes() and is_ours(each)), None)


def _member(kind, name, value):
    member = getattr(kind, name)
    if not callable(member) and not isinstance(value, property):
        return f"{name} = {value!r}\n" if isinstance(value, _LITERALS) else f"{name}: ...\n"
    if not member.__doc__ and hasattr(_public_base(kind), name):  # it does what its base says
        return ""
    if isinstance(value, property):
        return "@property\n" + _function(name, "(self)", docstring_of(value))
    return _function(name, _method_signature(kind, name), docstring_of(member))


def _link(value):
    return f"[`{(home := _homes()[id(value)]).removeprefix('numbagrad.')}`][{home}]"


def _class(name, kind):
    summary, *rest = inspect.cleandoc(kind.__doc__ or "").split("\n\n")
    if base := _public_base(kind):
        summary += f"\n\nA subclass of {_link(base)}."
    if issubclass(kind, ng.gluon.Block) and kind.forward is not ng.gluon.Block.forward:
        inputs = list(_signature(kind.forward).parameters.values())[1:]
        summary += f" It is called as `block{inspect.Signature(inputs)}`."
    body = [_text("\n\n".join([summary, *rest]))]
    for method in ("__init__", "__new__"):
        if inspect.isfunction(constructor := getattr(kind, method)):
            docstring = constructor.__doc__ and docstring_of(constructor)
            body.append(_function("__init__", _constructor_signature(kind, method), docstring))
            break
    body += [_member(kind, *member) for member in sorted(members_of(kind).items())]
    return f"class {name}:\n" + textwrap.indent("".join(body), "    ")


def _entry(path, name, value):
    if isinstance(value, _LITERALS):
        return f"{name} = {value!r}\n"
    if not is_ours(value):
        home = "ml_dtypes" if name == "bfloat16" else path.replace("numbagrad", "numpy")
        return f"{name}: ...\n'The same object as `{home}.{name}`.'\n"
    if not callable(value):
        return f"{name}: ...\n{_text(docstring_of(value))}"
    if _homes()[id(value)] != f"{path}.{name}":
        return f"{name}: ...\n'Another name for {_link(value)}.'\n"
    return _class(name, value) if inspect.isclass(value) else _function(name, _signature(value), docstring_of(value))


def stubs():
    """Source, by the path of each file."""
    return {
        f"{path.replace('.', '/')}/__init__.py": "\n".join(_entry(path, *each) for each in names_in(module).items())
        for path, module in modules().items()
    }


def _topic(value):
    if not is_ours(value):
        return "Dtypes and constants"
    home = "core.arrays" if value is ng.Array else inspect.unwrap(value).__module__.removeprefix("numbagrad.")
    topics = {prefix: topic for topic, prefixes in TOPICS.items() for prefix in prefixes.split()}
    matches = [prefix for prefix in topics if f"{home}.".startswith(f"{prefix}.")]
    return topics[max(matches, key=len)] if matches else "Other functions"


def _page(title, introduction, path, names):
    return "\n\n".join([f"# {title}", introduction, *(f"::: {path}.{name}" for name in names)]) + "\n"


def pages():
    """Markdown, by section and title."""
    names = defaultdict(list)
    for name, value in names_in(ng).items():
        names[_topic(value)].append(name)
    introduction = "These names are in `numbagrad` itself."
    sections = {"numbagrad": {each: _page(each, introduction, "numbagrad", names[each]) for each in TOPICS}}
    for path, module in sorted(modules().items())[1:]:
        title = path.removeprefix("numbagrad.")
        section = sections.setdefault("Gluon" if title.startswith("gluon") else "Modules", {})
        section[title] = _page(path, inspect.getdoc(module), path, names_in(module))
    return {name: sections[name] for name in ("numbagrad", "Modules", "Gluon")}
