"""A small graph for each of MXNet's dense operators, and what MXNet or numbagrad makes of it.

Both Pythons import this file, so it needs nothing but NumPy. Each function takes the `mx` to use.

A case's inputs are shapes, such as "2x3". The values lie between -1 and 1; after "+", between 0.2 and 0.9; after ">",
between 1.2 and 1.9; and after "5:", they are whole and below 5. After "@" comes a dtype. Inputs that a case leaves out
become variables, whose shapes are inferred.
"""

from operator import attrgetter

import numpy as np

CASES = {}
IMAGES = "2x4x5x6"


def case(names, inputs="", **attributes):
    for name in names.split():
        number = sum(op == name for op, _, _ in CASES.values())
        CASES[f"{name}-{number}" if number else name] = name, inputs.split(), attributes


# Elements

case(
    """abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf erfinv exp expm1 fix floor gamma gammaln
    hard_sigmoid log1p logical_not negative radians rcbrt reciprocal relu rint round sigmoid sign sin sinh softsign
    square tan tanh trunc identity stop_gradient make_loss zeros_like ones_like flatten shape_array size_array
    all_finite argmax_channel contrib.div_sqrt_dim contrib.round_ste contrib.sign_ste""",
    "2x3",
)
case("arccosh log log2 log10 sqrt rsqrt", ">2x3")
case("clip", "2x3", a_min=-0.3, a_max=0.4)
case("smooth_l1 contrib.gradientmultiplier", "2x3", scalar=1.5)
case("contrib.quadratic", "2x3", a=1, b=2, c=3)
case("cast amp_cast", "2x3", dtype="float16")
case("cast_storage", "2x3", stype="default")
case("amp_multicast", "2x3 4@float16", num_outputs=2)
for stem in "mod power maximum minimum hypot equal not_equal greater greater_equal lesser lesser_equal".split():
    case(f"_internal._{stem}", "+2x3")
    case(f"_internal._{stem}_scalar", "+2x3", scalar=0.5)
    case(f"broadcast_{stem}", "+2x3 +1x3")
for stem in ("logical_and", "logical_or", "logical_xor"):
    case(f"_internal._{stem}", "2:2x3 2:2x3")
    case(f"_internal._{stem}_scalar", "2:2x3", scalar=1)
    case(f"broadcast_{stem}", "2:2x3 2:1x3")
for stem in "plus minus mul div rminus rdiv rmod rpower scatter_plus scatter_minus".split():
    case(f"_internal._{stem}_scalar", "+2x3", scalar=1.5)
case("elemwise_add elemwise_sub elemwise_mul elemwise_div _internal._scatter_elemwise_div", "2x3")
case("_internal._identity_with_attr_like_rhs _internal._grad_add", "2x3")
case("broadcast_add broadcast_sub broadcast_mul broadcast_div", "2x3 +1x3")
case("add_n contrib.allclose", "2x3 2x3")
case("multi_all_finite multi_sum_sq", "2x3 4", num_arrays=2)

# Reductions and order

case("sum prod nansum nanprod mean max min norm argmax argmin", "2x3x4", axis=1)
case("sum mean max", "2x3x4", axis=(1,), exclude=True, keepdims=True)
case("sum norm argmax cumsum", "2x3")
case("norm", "2x3", ord=1, axis=0)
case("cumsum sort argsort", "2x3", axis=0)
case("moments", "2x3x4", axes=(0, 2))
for ret_typ in ("indices", "value", "both", "mask"):
    case("topk", "2x5", k=2, ret_typ=ret_typ)
case("_internal._histogram", "2x5", bin_cnt=3, range=(-1, 1))

# Shapes, slices and indices

case("reshape", "2x3x4", shape=(0, -3))
case("reshape_like", "2x3 3x2")
case("expand_dims flip", "2x3", axis=1)
case("squeeze transpose", "2x1x3")
case("swapaxes", "2x3x4", dim1=0, dim2=2)
case("tile", "2x3", reps=(2, 1, 2))
case("repeat", "2x3", repeats=2, axis=1)
case("diag", "3x4", k=1)
case("depth_to_space space_to_depth", "1x4x2x4", block_size=2)
case("broadcast_to", "1x3", shape=(2, 0))
case("broadcast_axis", "1x3", axis=0, size=2)
case("broadcast_like", "1x3 2x3")
case("slice", "4x5", begin=(1, None), end=(3, None), step=(1, -2))
case("slice_axis", "4x5", axis=1, begin=1, end=None)
case("slice_like", "4x5 2x3")
case("split", "2x4", num_outputs=2)
case("split", "2x4", num_outputs=1)
case("_internal._split_v2", "2x5", indices=(0, 1, 3))
case("_internal._split_v2", "2x5", indices=(), sections=3)
case("concat", "2x3 2x1")
case("_internal._rnn_param_concat", "2 3", dim=0)
case("stack", "2x3 2x3", axis=1)
case("_internal._slice_assign", "4x5 2x2", begin=(1, 0), end=(3, 4), step=(1, 2))
case("_internal._slice_assign_scalar", "4x5", scalar=2.5, begin=(1,), end=(3,))
case("take", "4x3 5:2x2")
case("take", "4x3 5:2x2", axis=1, mode="wrap")
case("pick", "4x3 3:4")
case("batch_take", "4x3 3:4@int32")
case("one_hot", "4:2x3", depth=3, on_value=2)
case("gather_nd", "3x3x2 3:2x4")
case("scatter_nd", "1x2 3:2x1", shape=(3, 3, 2))
case("where", "2:2x3 2x3 2x3")
case("ravel_multi_index", "3:2x4", shape=(3, 4))
case("unravel_index", "9:4", shape=(3, 4))
case("contrib.index_copy", "4x2 4:1 1x2")
case("contrib.index_array contrib.arange_like", "2x3")

# Arrays from nothing

case("_internal._zeros _internal._ones", shape=(2, 3), dtype="int32")
case("_internal._full", shape=(2, 3), value=1.5)
case("_internal._arange", start=0.5, stop=7, step=1.7, repeat=2, dtype="int32")
case("_internal._linspace", start=1, stop=2, num=4, endpoint=False)
case("_internal._eye", N=2, M=3, k=1)

# Products and linear algebra

case("dot", "2x3 4x3", transpose_b=True)
case("batch_dot", "2x3x4 2x3x2", transpose_a=True)
case("khatri_rao", "2x3 4x3")
case("linalg.gemm", "2x3 3x4 2x4", alpha=2, beta=0.5)
case("linalg.gemm2", "2x2x3 2x4x3", transpose_b=True)
case("linalg.potrf linalg.syevd linalg.det linalg.slogdet linalg.inverse linalg.sumlogdiag", "positive:3x3")
case("linalg.potri", "triangle:3x3")
case("linalg.trmm linalg.trsm", "triangle:3x3 3x2", transpose=True, alpha=2)
case("linalg.syrk linalg.gelqf linalg.makediag linalg.maketrian", "2x3")
case("linalg.extractdiag linalg.extracttrian", "3x3", offset=1)

# Layers

case("Activation", "2x3", act_type="softrelu")
for act_type in ("leaky", "prelu", "elu", "gelu"):
    case("LeakyReLU", "2x3", act_type=act_type)
case("softmax log_softmax softmin", "2x3", axis=0, temperature=2.0)
case("softmax", "2x3 3:2@int32", use_length=True)
case("SoftmaxActivation L2Normalization MakeLoss", "2x3")
case("Dropout", "2x3", p=0)
case("FullyConnected", "2x3x2", num_hidden=4)
case("FullyConnected", "2x3x2", num_hidden=4, no_bias=True, flatten=False)
case("Embedding", "4:2x3", input_dim=4, output_dim=2)
case("Convolution Convolution_v1 Deconvolution", IMAGES, kernel=(2, 3), stride=(2, 1), num_filter=2, num_group=2)
case("Deconvolution", "2x2x3", kernel=(2,), num_filter=3, no_bias=False)
case("im2col", "1x2x3x4", kernel=(2, 2))
case("col2im", "1x8x6", kernel=(2, 2), output_size=(3, 4))
case("Pooling Pooling_v1", IMAGES, kernel=(2, 2), stride=(2, 2), pool_type="avg", pooling_convention="full")
case("Pooling", IMAGES, kernel=(3, 3), pad=(1, 1))
case("BatchNorm BatchNorm_v1 contrib.BatchNormWithReLU", IMAGES, fix_gamma=False)
case("contrib.SyncBatchNorm", IMAGES, key="key")
case("LayerNorm InstanceNorm", "2x3x4")
case("LayerNorm GroupNorm BatchNorm", "2x3x4", output_mean_var=True)
case("GroupNorm", IMAGES, num_groups=2)
case("LRN", IMAGES, nsize=3, alpha=0.5)
case("IdentityAttachKLSparseReg", "+4x3", penalty=0.5)
case("Pad", IMAGES, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 2, 1))
case("Crop", IMAGES, h_w=(2, 3), offset=(1, 1))
case("Crop", f"{IMAGES} 2x4x3x3", center_crop=True)
case("UpSampling", "1x2x2x3", scale=2, sample_type="nearest")
case("UpSampling", "1x2x2x3", scale=2, sample_type="bilinear", num_filter=2, num_args=2)
case("BilinearSampler", f"{IMAGES} 2x2x3x3")
case("GridGenerator", "2x6", transform_type="affine", target_shape=(2, 3))
case("SpatialTransformer", f"{IMAGES} 2x6", transform_type="affine", sampler_type="bilinear", target_shape=(2, 3))
case("Correlation", "1x2x4x4 1x2x4x4", pad_size=1)
case("contrib.AdaptiveAvgPooling2D", IMAGES, output_size=(2, 4))
case("contrib.BilinearResize2D", IMAGES, height=3, width=8)
case("contrib.BilinearResize2D", f"{IMAGES} 2x4x3x3", mode="like")
case("SequenceMask SequenceReverse SequenceLast", "3x2x2 >2", use_sequence_length=True)
case("RNN", "3x2x2", mode="lstm", state_size=2, num_layers=1, state_outputs=True)
case("RNN", "3x2x2", mode="gru", state_size=2, num_layers=1, bidirectional=True)
case("contrib.interleaved_matmul_selfatt_qk", "3x2x12", heads=2)
case("contrib.interleaved_matmul_selfatt_valatt", "3x2x12 4x3x3", heads=2)
case("contrib.interleaved_matmul_encdec_qk", "2x2x4 3x2x8", heads=2)
case("contrib.interleaved_matmul_encdec_valatt", "3x2x8 4x2x3", heads=2)
case("SoftmaxOutput SVMOutput softmax_cross_entropy", "4x3 3:4")
case("SoftmaxOutput SVMOutput LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput", "4x3")
case("CTCLoss", "4x2x3 3:2x1")
case("contrib.SyncBatchNorm", IMAGES, key="other", output_mean_var=True, fix_gamma=False)
case("BatchNorm_v1", IMAGES, output_mean_var=True)
case("BatchNorm BatchNorm_v1", IMAGES, use_global_stats=True, fix_gamma=False)
case("BatchNorm LayerNorm", "2x3x4", axis=0)
case("BatchNorm", IMAGES, use_global_stats=True, output_mean_var=True)
case("Pooling", f"+{IMAGES}", kernel=(2, 2), pool_type="lp", p_value=2)
case("Pooling", IMAGES, kernel=(3, 2), pad=(1, 1), pool_type="avg", count_include_pad=False)
case("Pooling", IMAGES, kernel=(1, 1), pool_type="sum", global_pool=True)
case("Deconvolution", "1x2x4x4", kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=2)
case("Convolution", "1x2x4x4x4", kernel=(2, 2, 2), dilate=(1, 2, 1), pad=(1, 0, 0), num_filter=2)
case("SoftmaxOutput", "2x3x4 3:2x4", multi_output=True, use_ignore=True, ignore_label=1, normalization="valid")
case("SoftmaxOutput", "2x4x3 3:2x4", preserve_shape=True, normalization="batch", smooth_alpha=0.1)
case("MakeLoss", "2x3", normalization="valid", grad_scale=2)
case("SoftmaxActivation L2Normalization", "2x3x4", mode="channel")
case("GridGenerator", "2x2x3x4", transform_type="warp")
case("Correlation", "1x2x6x6 1x2x6x6", kernel_size=3, is_multiply=False, stride1=2)
case("UpSampling", "1x2x4x4 1x2x2x2", scale=2, sample_type="nearest", multi_input_mode="sum")
case("SequenceMask SequenceLast", "2x3x2 >2", use_sequence_length=True, axis=1)
case("RNN", "3x2x2", mode="rnn_tanh", state_size=2, num_layers=2, state_outputs=True)
case("contrib.hawkesll", "+2x3 +3 >3 +2x3 +2x5 3:2x5@int32 6:2 >2")
case("contrib.fft contrib.ifft", "2x6")
case("contrib.count_sketch", "2x5 3:1x5 1x5", out_dim=3)

# Images

case("image.to_tensor", "200:4x5x3@uint8")
case("image.normalize", "3x4x5", mean=(0, 1, 2), std=(3, 2, 1))
case("image.resize", "4x5x3", size=(3, 2))
case("image.crop", "4x5x3", x=1, y=1, width=3, height=2)
case("image.flip_left_right image.flip_top_bottom", "4x6x3")  # MXNet leaves a middle line unwritten
case("image.adjust_lighting", "4x5x3", alpha=(0.1, 0.2, 0.3))
case("image.random_flip_left_right image.random_flip_top_bottom image.random_lighting", "4x5x3")
for stem in ("brightness", "contrast", "saturation", "hue"):
    case(f"image.random_{stem}", "4x5x3", min_factor=0.1, max_factor=0.2)
case("image.random_color_jitter", "4x5x3", brightness=0.1, contrast=0.1, saturation=0.1, hue=0.1)

# Distributions

for stem, parameters in {
    "uniform": "+2 >2",
    "normal": "2 +2",
    "gamma": ">2 +2",
    "exponential": "+2",
    "poisson": "+2",
    "negative_binomial": ">2 +2",
    "generalized_negative_binomial": ">2 +2",
}.items():
    case(f"random_{stem}", shape=(2, 3))
    case(f"random.{stem}_like", "2x3")
    case(f"sample_{stem}", parameters, shape=(3,))
    case(f"random_pdf_{stem}", f"{'one:' if stem == 'uniform' else '>'}2x3 {parameters}", is_log=True)
case("random_pdf_dirichlet", "+2x4x3 >2x3")
case("random_randint", low=0, high=5, shape=(2, 3))
case("sample_multinomial", "+2x3", shape=(4,), get_prob=True)
case("shuffle", "4x2")
case("_internal._sample_unique_zipfian", range_max=9, shape=(2, 3))

# Optimizers


def _weights(states, has_master):
    """The arrays of two weights. MXNet uses a master copy only beside half precision."""
    half = "@float16" * has_master
    one = f"ramp:S{half} S{half} " + "+S " * states + "ramp:S " * has_master
    return one.replace("S", "2x3") + one.replace("S", "4")


STEP = {"lr": 0.1, "wd": 0.2, "rescale_grad": 0.5}
case("sgd_update mp_sgd_update signsgd_update adam_update ftrl_update rmsprop_update", "2x3", **STEP)
case("sgd_mom_update mp_sgd_mom_update signum_update", "2x3", momentum=0.9, **STEP)
case("nag_mom_update mp_nag_mom_update", "2x3", momentum=0.9, lr=0.1)
case("rmspropalex_update", "2x3 2x3 >2x3", **STEP)
case("ftml_update", "2x3", t=2, **STEP)
case("contrib.group_adagrad_update", "2x3 2x3 +2x1", lr=0.1)
case("lamb_update_phase1", "2x3", t=2, wd=0.1)
case("mp_lamb_update_phase1", "2x3@float16", t=2, wd=0.1)
case("lamb_update_phase2", "2x3 2x3 +1 +1", lr=0.1)
case("mp_lamb_update_phase2", "2x3 2x3 +1 +1 2x3", lr=0.1)
case("multi_lars", "+3 +3 +3 +3", eta=0.1, eps=0.01)
case("_internal._adamw_update", "2x3 2x3 2x3 +2x3 +1", lr=0.1, eta=0.5, wd=0.1)
case("_internal._mp_adamw_update", "2x3 2x3 2x3 +2x3 2x3 +1", lr=0.1, eta=0.5, wd=0.1)
RATES = {"lrs": (0.1, 0.2), "wds": (0.3, 0.0), "num_weights": 2}
for stem, states, extra in ("sgd", 0, {}), ("sgd_mom", 1, {"momentum": 0.9}):
    for master in ("", "mp_"):
        arrays = _weights(states, bool(master))
        case(f"multi_{master}{stem}_update", arrays, **RATES, **extra)
        case(f"preloaded_multi_{master}{stem}_update", arrays + "+2 +2", num_weights=2, **extra)
for master in ("", "mp_"):
    arrays = _weights(2, bool(master))
    case(f"_internal._multi_{master}adamw_update", arrays + "+1", etas=(0.5, 1.0), **RATES)
    LAMB = {"learning_rates": (0.1, 0.2), "wds": (0.3, 0.0), "step_count": (1, 2), "num_tensors": 2}
    case(f"_internal._multi_{master}lamb_update", arrays, **LAMB)


def is_random(name):
    return any(word in name for word in ("random", "sample_", "shuffle")) and "pdf" not in name


def _given(name):
    """The kind of values, the shape and the dtype of each variable that the case names."""
    found = {}
    for number, text in enumerate(CASES[name][1]):
        text, _, dtype = text.partition("@")
        kind, _, sizes = text.replace("+", "+:").replace(">", ">:").rpartition(":")
        found[f"x{number}"] = kind, tuple(map(int, sizes.split("x"))), dtype or "float32"
    return found


def _values(random, kind, shape):
    if kind.isdigit():
        return random.randint(int(kind), size=shape)
    if kind == "ramp":  # the same in any dtype, as a weight and its master copy are
        return np.arange(1, np.prod(shape) + 1).reshape(shape) / 8
    if kind in ("positive", "triangle"):
        x = random.uniform(-1, 1, shape)
        x = x @ x.T + np.eye(len(x))
        return x if kind == "positive" else np.tril(x)
    return random.uniform(*{"": (-1, 1), "+": (0.2, 0.9), ">": (1.2, 1.9), "one": (1, 1.1)}[kind], shape)


def build(mx, name):
    op, _, attributes = CASES[name]
    return attrgetter(op)(mx.sym)(*map(mx.sym.var, _given(name)), name="node", **attributes)


def _types(symbol, **given):
    return [[np.dtype(each).name for each in part] for part in symbol.infer_type(**given)]


def names_in(symbol):
    return [symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()]


def described(symbol, name):
    """All that is known of it before it runs."""
    given = _given(name)
    shapes = symbol.infer_shape(**{key: shape for key, (_, shape, _) in given.items()})
    return {
        "names": names_in(symbol),
        "shapes": [[list(map(int, shape)) for shape in part] for part in shapes],
        "dtypes": _types(symbol, **{key: dtype for key, (_, _, dtype) in given.items()}),
    }


def dtypes_in_half(symbol, name):
    """The dtypes that follow where the first input is float16, and those that the case fixes."""
    fixed = {key: dtype for key, (_, _, dtype) in _given(name).items() if dtype != "float32"}
    return _types(symbol, **{"x0": "float16", **fixed})


def _arrays(mx, name, facts):
    """The arguments and the states."""
    random, given = np.random.RandomState(0), _given(name)
    return [
        {
            key: mx.nd.array(_values(random, given.get(key, "+")[0], shape), dtype=dtype)
            for key, shape, dtype in zip(
                facts["names"][part], facts["shapes"][part], facts["dtypes"][part], strict=True
            )
        }
        for part in (0, 2)
    ]


def _listed(arrays):
    return {key: [np.dtype(x.dtype).name, x.tolist()] for key, x in arrays.items()}


def eager_results(mx, symbol, name, facts):
    """`results` by `nd`, for the optimizers' operators: MXNet loads their graphs, but cannot build or bind them."""
    (op, _, attributes), (arguments, states) = CASES[name], _arrays(mx, name, facts)
    outputs = {
        key: mx.nd.zeros(tuple(shape), dtype=dtype)
        for key, shape, dtype in zip(symbol.list_outputs(), facts["shapes"][1], facts["dtypes"][1], strict=True)
    }
    inputs = map((arguments | states).get, symbol.list_inputs())
    attrgetter(op)(mx.nd)(*inputs, **attributes, out=list(outputs.values()))
    return _listed({key: x.asnumpy() for key, x in (outputs | states).items()})


def results(mx, symbol, name, with_gradients):
    """The outputs, the gradients and the states after a step of training, each by name with its dtype."""
    random, given = np.random.RandomState(1), _given(name)
    arguments, states = _arrays(mx, name, described(symbol, name))
    learned = [key for key in arguments if with_gradients and not given.get(key, "+")[0].isdigit()]
    gradients = {key: mx.nd.array(np.zeros(arguments[key].shape), dtype=arguments[key].dtype) for key in learned}
    executor = symbol.bind(mx.cpu(), arguments, gradients, dict.fromkeys(learned, "write"), states)
    outputs = executor.forward(is_train=True)
    found = {key: x.asnumpy() for key, x in zip(symbol.list_outputs(), outputs, strict=True)}
    if learned:
        executor.backward([mx.nd.array(random.uniform(-1, 1, x.shape), dtype=x.dtype) for x in outputs])
    found |= {f"gradient of {key}": x.asnumpy() for key, x in gradients.items()}
    found |= {key: x.asnumpy() for key, x in states.items()}
    return _listed(found)
