"""`ng.special`. Their tails are in ops/test_special.py."""

import scipy.special

from records.kinds import Call, floating


def positive(x):
    return x * 1.0 * x + 0.5


def probability(x):
    return 1 / (1.5 + x * 1.0 * x)


def special(name, *domains, ulps=32):
    """Each of the `domains` maps the sample to where that operand may lie."""

    def run(xp, *arrays):
        dtype = floating(xp.result_type(*arrays))
        wide = [xp.astype(x, xp.result_type(dtype, "float32")) for x in arrays]
        return xp.astype(getattr(xp.special, name)(*(f(x) for f, x in zip(domains, wide, strict=True))), dtype)

    def reference(*arrays):
        return getattr(scipy.special, name)(*(f(x * 1.0) for f, x in zip(domains, arrays, strict=True)))

    return Call(f"special.{name}", [(2, 19), (19,)][: len(domains)], run, floating, "c", reference, ulps)


def over_axes(name, shapes, **options):
    def run(xp, x, *weights):
        if weights:
            return xp.special.logsumexp(x, b=weights[0], return_sign=True, **options)[0]
        return getattr(xp.special, name)(x, **options)

    def reference(x, *weights):
        if weights:
            return scipy.special.logsumexp(x * 1.0, b=weights[0] * 1.0, return_sign=True, **options)[0]
        return getattr(scipy.special, name)(x * 1.0, **options)

    return Call(f"special.{name}", shapes, run, floating, "c", reference, 32)


# Most have kernels of their own, but long ones, which CI has no time to compile for every layout and dtype.
COMPOSED = [
    *(special(name, lambda x: x) for name in ("expit", "ndtr", "log_ndtr")),
    *(special(name, probability) for name in ("logit", "entr", "ndtri", "erfcinv", "gamma", "erfcx")),
    *(special(name, positive, probability) for name in ("xlogy", "xlog1py", "rel_entr", "beta", "betaln")),
    over_axes("logsumexp", [(3, 19), (19,)], axis=-1, keepdims=True),
    over_axes("softmax", [(3, 19)]),
    over_axes("log_softmax", [(3, 4, 5)], axis=(0, 2)),
]
