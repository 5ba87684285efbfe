"""The functions of `np` and `npx` as operators of MXNet's graphs. A general form precedes its special cases."""

from __future__ import annotations

import itertools
import math
from typing import Any

from numbagrad.mxnet import numpy as np, numpy_extension as npx
from numbagrad.mxnet.dialects import AnyFunction, record_of
from numbagrad.mxnet.image.functions import imdecode, imresize
from numbagrad.mxnet.numpy import _internal, linalg, random
from numbagrad.mxnet.numpy.multiarray import ndarray
from numbagrad.mxnet.records import Attributes, by_op
from numbagrad.mxnet.symbol.numpy_forms import Spelling, form
from numbagrad.mxnet.symbol.numpy_spellings import (
    BATCH,
    ONE_OR_EACH,
    ORDER,
    PAD_MODE,
    PAIRS,
    RCOND,
    SCALAR,
    SECTIONS,
    SIZE,
    SLICE,
    SUMMED_AXES,
    bound,
    by_kind,
    integer,
    negated,
    number,
    optional_number,
)


def _both(name: str) -> str:
    return f"_np_{name}/_npi_{name}"


def _flagged(flags: str, always: int = 1) -> Any:
    return lambda attributes: always + sum(bool(attributes.get(each)) for each in flags.split())


# Elementwise functions

_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}
_ORDERED = (
    "subtract true_divide floor_divide mod fmod power arctan2 copysign ldexp bitwise_left_shift bitwise_right_shift"
)
_UNARY = {
    "alike": "absolute abs negative sign square ceil floor trunc fix rint bitwise_not",
    "floating": """reciprocal sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
        arcsinh arccosh arctanh degrees radians rad2deg deg2rad""",
    "bool": "logical_not isnan isinf isfinite isposinf isneginf",
}
_BINARY = {
    "alike": """add subtract multiply floor_divide mod fmod power maximum minimum fmax fmin gcd lcm bitwise_and
        bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift""",
    "floating": "true_divide arctan2 hypot copysign ldexp logaddexp",
    "bool": "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor",
}


def _declare_elementwise() -> None:
    for gives, names in _UNARY.items():
        for name in names.split():
            form(f"_npi_{name}", getattr(np, name), "x", gives=gives)
    binary = [(name, gives) for gives, names in _BINARY.items() for name in names.split()]
    for name, gives in binary:
        form(f"_npi_{name}", getattr(np, name), "x1 x2", gives=gives)
        form(f"_npi_{name}_scalar", getattr(np, name), "x1", gives=gives, x2=SCALAR)
    for name, gives in binary:
        reflected = f"r{name}" if name in _ORDERED.split() else _MIRRORED.get(name, name)
        form(f"_npi_{reflected}_scalar", getattr(np, name), "x2", gives=gives, x1=SCALAR)


_declare_elementwise()
form("_npi_around", np.around, "x", "decimals")
form("_npi_cast", ndarray.astype, "self", "dtype")
form("_npi_clip", np.clip, "a", a_min=bound("a_min", -math.inf), a_max=bound("a_max", math.inf))
form("_npi_nan_to_num", np.nan_to_num, "x", "nan posinf neginf")
form("_npi_polyval", np.polyval, "p x")
form("_npi_where", np.where, "condition x y")
form("_npi_where_lscalar", np.where, "condition y", x=number("scalar"))
form("_npi_where_rscalar", np.where, "condition x", y=number("scalar"))
form("_npi_where_scalar2", np.where, "condition", x=number("x"), y=number("y"))
form("_npi_interp", np.interp, "xp fp x", "left right period", gives="floating", x_scalar=0.0, x_is_scalar=False)
form("_npi_interp", np.interp, "xp fp", "left right period", gives="floating", x=number("x_scalar"), x_is_scalar=True)

# Creation

form("_npi_zeros", np.zeros, "", "shape dtype")
form("_npi_zeros", np.empty, "", "shape dtype")
form("_npi_ones", np.ones, "", "shape dtype")
form("_npi_full", np.full, "", "shape dtype", version="1.9", fill_value=number("value"))
form("_npi_full", np.full, "", "shape dtype", version="2.0", fill_value=by_kind(suffix="_value"))
form("_npi_full_like", np.full_like, "a", "dtype", fill_value=number("fill_value"))
form("_npi_full_like", np.zeros_like, "a", "dtype", fill_value=0)
form("_npi_full_like", np.empty_like, "a", "dtype", fill_value=0)
form("_npi_full_like", np.ones_like, "a", "dtype", fill_value=1)
form("_npi_arange", np.arange, "", "start stop step dtype", repeat=1)
form("_npi_linspace", np.linspace, "", "num endpoint dtype", version="1.9", start=number("start"), stop=number("stop"))
form(
    "_npi_linspace",
    np.linspace,
    "",
    "num endpoint dtype",
    version="2.0",
    start=by_kind("start_"),
    stop=by_kind("stop_"),
)
form("_npi_logspace", np.logspace, "", "num endpoint base dtype", start=number("start"), stop=number("stop"))
form("_npi_eye", np.eye, "", "N M k dtype")
form("_npi_tri", np.tri, "", "N M k dtype")
form("_npi_identity", np.identity, "", "dtype", n=Spelling("shape", lambda n: [(n, n)], lambda shape: shape[0]))
form("_npi_indices", np.indices, "", "dimensions dtype", gives="int32")
form("_npi_tril_indices", _internal.tril_indices, "", "n k m", outputs=2, gives="int64")
for _name in ("hanning", "hamming", "blackman"):
    form(f"_npi_{_name}", getattr(np, _name), "", "M dtype")

# Reductions and products

for _name in ("sum", "prod"):
    form(_both(_name), getattr(np, _name), "a", "axis dtype keepdims initial")
form("_np_product", np.prod, "a", "axis dtype keepdims initial", version="1.9")
for _name in ("max", "min"):
    form(f"{_both(_name)} {_both(f'a{_name}')}", getattr(np, _name), "a", "axis keepdims")
    form(f"_npi_arg{_name}", getattr(np, f"arg{_name}"), "a", "axis keepdims", gives="int64")
form(_both("all"), np.all, "a", "axis keepdims", gives="bool")
form(f"{_both('any')} _np_sometrue", np.any, "a", "axis keepdims", gives="bool")
form("_npi_mean", np.mean, "a", "axis dtype keepdims", gives="floating")
form("_npi_std", np.std, "a", "axis dtype ddof keepdims", gives="floating")
form("_npi_var", np.var, "a", "axis dtype ddof keepdims", gives="floating")
form(
    "_npi_average",
    np.average,
    "a weights",
    "axis returned",
    outputs=_flagged("returned"),
    gives="floating",
    weighted=True,
)
form("_npi_average", np.average, "a", "axis returned", outputs=_flagged("returned"), gives="floating", weighted=False)
form("_npi_percentile", np.percentile, "a q", "axis interpolation keepdims", gives="floating")
form("_npi_percentile", np.percentile, "a", "axis interpolation keepdims", gives="floating", q=number("q_scalar"))
form(_both("cumsum"), np.cumsum, "a", "axis dtype")
form("_npi_diff", np.diff, "a", "n axis")
for _inputs in ("to_begin to_end", "to_begin", "to_end", ""):
    _ends: dict[str, Any] = {f"{end}_arr_given": end in _inputs for end in ("to_begin", "to_end")}
    _ends |= {end: optional_number(f"{end}_scalar") for end in ("to_begin", "to_end") if end not in _inputs}
    form("_npi_ediff1d", np.ediff1d, f"ary {_inputs}", **_ends)


form(_both("dot"), np.dot, "a b")
form("_npi_matmul", np.matmul, "a b")
form("_npi_tensordot_int_axes", np.tensordot, "a b", axes=integer("axes"))
form("_npi_tensordot", np.tensordot, "a b", axes=SUMMED_AXES)
form("_npi_tensordot", np.inner, "a b", a_axes_summed=(-1,), b_axes_summed=(-1,))
form("_npi_einsum", np.einsum, "*operands", "subscripts")
form(_both("trace"), np.trace, "a", "offset axis1 axis2")
form("_npi_cross", np.cross, "a b", "axisa axisb axisc")
form("_npi_kron", np.kron, "a b")

# Shapes


form(f"{_both('copy')} _npi_copyto _copyto", np.copy, "a")
form("_np_reshape", np.reshape, "a", "newshape order")
form("_np_reshape", np.ravel, "x", newshape=-1)
form("_npi_expand_dims", np.expand_dims, "a", axis=integer("axis"))
form(_both("squeeze"), np.squeeze, "a", "axis")
form(_both("transpose"), np.transpose, "a", "axes")
form("_npi_swapaxes", np.swapaxes, "a", "axis1:dim1 axis2:dim2")
form(_both("moveaxis"), np.moveaxis, "a", "source destination")
form("_npi_rollaxis", np.rollaxis, "a", "axis start")
form("_npi_broadcast_to", np.broadcast_to, "array", "shape")
form("_npi_flip", np.flip, "m", "axis")
form("_npi_flip", np.flipud, "m", axis=0)
form("_npi_flip", np.fliplr, "m", axis=1)
form("_npi_rot90", np.rot90, "m", "k axes")
form(_both("roll"), np.roll, "a", "shift axis")
form("_npi_tile", np.tile, "A", "reps")
form(_both("repeat"), np.repeat, "a", "axis", repeats=integer("repeats"))
form("_npi_repeats", np.repeat, "a", "axis", repeats=ONE_OR_EACH)
for _version, _name in (("1.9", "constant_value"), ("2.0", "constant_values")):
    form(
        "_npi_pad",
        np.pad,
        "x",
        "reflect_type",
        version=_version,
        pad_width=PAIRS,
        mode=PAD_MODE,
        constant_values=number(_name),
    )
form(_both("diag"), np.diag, "v", "k")
form(_both("diagflat"), np.diagflat, "v", "k")
form(_both("diagonal"), np.diagonal, "a", "offset axis1 axis2")
form("_npi_tril", np.tril, "m", "k")
form("_npi_triu", np.triu, "m", "k")
form("_npi_fill_diagonal", _internal.fill_diagonal, "a", "val wrap")
for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    form(_both(_name), getattr(np, _name), "*arys", outputs=lambda attributes: attributes.get("num_args", 1))

# Joining and splitting


def _parts(attributes: Attributes) -> int:
    return attributes.get("sections") or len(attributes.get("indices") or ())


_SPLIT: dict[str, Any] = {"indices_or_sections": SECTIONS, "squeeze_axis": False, "outputs": _parts}

form("_npi_concatenate", np.concatenate, "*seq", "axis", version="1.9")
form("_npi_concatenate", np.concatenate, "*seq", "axis:dim", version="2.0")
form("_npi_stack", np.stack, "*arrays", "axis")
form("_npi_vstack", np.vstack, "*arrays")
form("_npi_hstack", np.hstack, "*arrays", dim=1)
form("_npi_dstack", np.dstack, "*arrays", dim=1)
form("_npi_column_stack", np.column_stack, "*tup")
form("_npi_split _npi_array_split", np.array_split, "ary", "axis", **_SPLIT)
form("_npi_split", np.split, "ary", "axis", **_SPLIT)
form("_npi_split", np.vsplit, "ary", axis=0, **_SPLIT)
form("_npi_hsplit", np.hsplit, "ary", axis=1, **_SPLIT)
form("_npi_dsplit", np.dsplit, "ary", axis=2, **_SPLIT)
form("_npi_delete", np.delete, "arr obj", "axis")
form("_npi_delete", np.delete, "arr", "axis", obj=SLICE)
form("_npi_delete", np.delete, "arr", "axis", obj=integer("int_ind"))
for _values in ("values", ""):
    _others: dict[str, Any] = {} if _values else {"values": number("val")}
    form("_npi_insert_tensor", np.insert, f"arr {_values} obj", "axis", **_others)
    form("_npi_insert_slice", np.insert, f"arr {_values}", "axis", obj=SLICE, **_others)
    form("_npi_insert_scalar", np.insert, f"arr {_values}", "axis", obj=integer("int_ind"), **_others)

# Selecting

_FLAGS = "return_index return_inverse return_counts"

form("_npi_take", np.take, "a indices", "mode", axis=integer("axis"))
form("_npi_sort", np.sort, "a", "axis", descending=negated("is_ascend"))
form("_npi_argsort", np.argsort, "a", "axis", descending=negated("is_ascend"), dtype="int64")
form("_npi_unique", np.unique, "ar", f"{_FLAGS} axis", outputs=_flagged(_FLAGS), gives="alike int64")
form("_npi_bincount", np.bincount, "x", "minlength", gives="int64", has_weights=False)
form("_npi_bincount", np.bincount, "x weights", "minlength", has_weights=True)
form("_npi_diag_indices_from", _internal.diag_indices_from, "arr", gives="int64")
form("_npi_share_memory", _internal.share_memory, "a b", gives="bool")
form("_npi_advanced_indexing", _internal.advanced_indexing, "data indices")
form("_npi_advanced_indexing_multiple", _internal.advanced_indexing_multiple, "data indices", axis=0)
form("_npi_boolean_mask", _internal.boolean_mask, "data index", "axis")
form("_npi_boolean_mask_assign_tensor", _internal.boolean_mask_assign_tensor, "data mask value", "start_axis")
form(
    "_npi_boolean_mask_assign_scalar",
    _internal.boolean_mask_assign_scalar,
    "data mask",
    "start_axis",
    value=number("value"),
)

# Linear algebra

_EPSILONS: dict[str, Any] = {"finfoEps32": 2.0**-23, "finfoEps64": 2.0**-52}

form("_npi_norm", linalg.norm, "x", "keepdims", gives="floating", ord=2, flag=-2, axis=None)
form("_npi_norm", linalg.norm, "x", "axis keepdims", gives="floating", ord=ORDER)
form("_npi_cholesky", linalg.cholesky, "a", version="1.9", gives="floating")
form("_npi_cholesky", linalg.cholesky, "a", version="2.0", gives="floating", upper=negated("lower"))
for _name, _count in {"inv": None, "det": None, "eigvals": None, "slogdet": 2, "eig": 2, "qr": 2, "svd": 3}.items():
    form(f"_npi_{_name}", getattr(linalg, _name), "a", outputs=_count, gives="floating")
form("_npi_eigh", linalg.eigh, "a", "UPLO", outputs=2, gives="floating")
form("_npi_eigvalsh", linalg.eigvalsh, "a", "UPLO", gives="floating")
form("_npi_solve", linalg.solve, "a b", gives="floating")
form("_npi_pinv", linalg.pinv, "a rcond", gives="floating")
form("_npi_pinv_scalar_rcond", linalg.pinv, "a", gives="floating", rcond=number("rcond"))
form("_npi_tensorinv", linalg.tensorinv, "a", "ind", gives="floating")
form(
    "_npi_tensorsolve", linalg.tensorsolve, "a b", gives="floating", axes=Spelling("a_axes", lambda axes: [axes or ()])
)
form("_npi_lstsq", linalg.lstsq, "a b", outputs=4, gives="floating floating int64 floating", rcond=RCOND, **_EPSILONS)
form("_npi_matrix_rank", linalg.matrix_rank, "M tol", gives="int64")
form("_npi_matrix_rank_none_tol", linalg.matrix_rank, "M", gives="int64", **_EPSILONS)

# Samplers


def _sampler(op: str, function: AnyFunction, parameters: str, attributes: str = "", **others: Any) -> None:
    """Each parameter is an attribute; or an input, and then its attribute is None."""
    names = parameters.split()
    for are_inputs in itertools.product((False, True), repeat=len(names)):
        inputs = list(itertools.compress(names, are_inputs))
        numbers: dict[str, Any] = {name: None if name in inputs else number(name) for name in names}
        form(op, function, " ".join(inputs), attributes, gives="float32", **numbers | others)


for _name, _parameters in {"uniform": "low high", "normal": "loc scale"}.items():
    _batched = getattr(npx.random, f"{_name}_n")
    _sampler(f"_npi_{_name}", _batched, _parameters, "dtype", version="2.0", batch_shape=BATCH)
    _sampler(f"_npi_{_name}_n", _batched, _parameters, "dtype", batch_shape=SIZE)
    _sampler(f"_npi_{_name}", getattr(random, _name), _parameters, "dtype", size=SIZE)
_sampler("_npi_gamma", random.gamma, "shape scale", "dtype", size=SIZE)
_sampler("_npi_laplace", random.laplace, "loc scale", "dtype", size=SIZE)
_sampler("_npi_powerd", random.power, "a", size=SIZE)
for _parameters, _names in {
    "loc scale": "logistic gumbel",
    "scale": "exponential rayleigh",
    "a": "pareto weibull",
}.items():
    for _name in _names.split():
        _sampler(f"_npi_{_name}", getattr(random, _name), _parameters, size=SIZE)
_sampler("_npi_bernoulli", npx.random.bernoulli, "prob", "dtype", size=SIZE, logit=None, is_logit=False)
_sampler("_npi_bernoulli", npx.random.bernoulli, "logit", "dtype", size=SIZE, prob=None, is_logit=True)
for _weights in ("", "p"):
    _sampler_options: dict[str, Any] = {"gives": "int64", "size": SIZE, "weighted": bool(_weights)}
    form("_npi_choice", _internal.choice, _weights, "replace", a=integer("a"), **_sampler_options)
    form("_npi_choice", _internal.choice, f"a {_weights}", "replace", a=None, **_sampler_options)
form("_npi_multinomial", random.multinomial, "pvals", "n", gives="int64", size=SIZE)
form("_npi_multinomial", random.multinomial, "", "n pvals", gives="int64", size=SIZE)
form("_npi_random_randint", random.randint, "", "low high size:shape dtype", gives="int64")
form("_npi_shuffle", _internal.shuffle, "x")
form(
    "_sample_multinomial/_sample_categorical _npx__random_categorical",
    npx.random.categorical,
    "data",
    "shape get_prob dtype",
    outputs=_flagged("get_prob"),
    gives="int32 alike",
)

# What `npx` does not share with `nd`

form("_npx_reshape _npi_reshape", npx.reshape, "a", "newshape reverse order")
form("_npx_nonzero _npi_nonzero", npx.nonzero, "a", gives="int64")
form("_npx_constraint_check", npx.constraint_check, "x", "msg", gives="bool")
form("_npx_index_add", npx.index_add, "a ind val")
form("_npx_index_update", npx.index_update, "a ind val")
for _name in ("masked_softmax", "masked_log_softmax"):
    form(f"{_name} _npx_{_name}", getattr(npx, _name), "data mask", "axis temperature normalize")
form("_npi_cvimdecode _cvimdecode", imdecode, "buf", "flag to_rgb", gives="uint8")
form("_npi_cvimresize _cvimresize", imresize, "src", "w h interp")

# The rest are other names for operators of `nd`.

_SAME = """Custom all_finite amp_cast amp_multicast gather_nd multi_all_finite slice _histogram
    _rnn_param_concat _scatter_set_nd _slice_assign _slice_assign_scalar _unravel_index"""


def _declare_aliases() -> None:
    found = {f"_npi_{op.lstrip('_')}": by_op.get(op) for op in _SAME.split()}
    found |= {f"_npx_{name}": record_of(getattr(npx, name)) for name in npx.__all__}
    found |= {f"_npx__image_{name}": record_of(getattr(npx.image, name)) for name in npx.image.__all__}
    for alias, record in found.items():
        if record is not None and record.op is not None:
            by_op.setdefault(alias, record)


_declare_aliases()
