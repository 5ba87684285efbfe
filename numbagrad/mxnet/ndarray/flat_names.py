"""The spellings that `nd.random` and `nd.linalg` have at the top of `nd`."""

from __future__ import annotations

from typing import Any

from numbagrad.base import dtypes
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray import distributions, linalg, random
from numbagrad.mxnet.shape_rules import gives, same_input_shapes

__all__ = [
    "linalg_det",
    "linalg_extractdiag",
    "linalg_extracttrian",
    "linalg_gelqf",
    "linalg_gemm",
    "linalg_gemm2",
    "linalg_inverse",
    "linalg_makediag",
    "linalg_maketrian",
    "linalg_potrf",
    "linalg_potri",
    "linalg_slogdet",
    "linalg_sumlogdiag",
    "linalg_syevd",
    "linalg_syrk",
    "linalg_trmm",
    "linalg_trsm",
    "normal",
    "random_exponential",
    "random_gamma",
    "random_generalized_negative_binomial",
    "random_negative_binomial",
    "random_normal",
    "random_pdf_dirichlet",
    "random_pdf_exponential",
    "random_pdf_gamma",
    "random_pdf_generalized_negative_binomial",
    "random_pdf_negative_binomial",
    "random_pdf_normal",
    "random_pdf_poisson",
    "random_pdf_uniform",
    "random_poisson",
    "random_randint",
    "random_uniform",
    "sample_exponential",
    "sample_gamma",
    "sample_generalized_negative_binomial",
    "sample_multinomial",
    "sample_negative_binomial",
    "sample_normal",
    "sample_poisson",
    "sample_uniform",
    "shuffle",
    "uniform",
]


def _from_numbers(name: str, **defaults: Any) -> AnyFunction:
    draw = getattr(distributions, name)
    return distributions.declare(
        nd_operator,
        f"random_{name}",
        draw,
        defaults,
        "* shape device dtype",
        op=f"_random_{name}",
        aliases=name * (name in ("uniform", "normal")),
        dtypes=gives(dtypes.int32 if name == "randint" else dtypes.float32),
    )


def _from_arrays(name: str, *parameters: str) -> AnyFunction:
    draw = getattr(distributions, name)
    return distributions.declare(
        nd_operator,
        f"sample_{name}",
        draw,
        dict.fromkeys(parameters),
        "* shape dtype",
        op=f"_sample_{name}",
        inputs=" ".join(parameters),
        shapes=same_input_shapes,
        dtypes=gives(dtypes.float32),
    )


uniform = random_uniform = _from_numbers("uniform", low=0, high=1)
normal = random_normal = _from_numbers("normal", loc=0, scale=1)
random_gamma = _from_numbers("gamma", alpha=1, beta=1)
random_exponential = _from_numbers("exponential", lam=1)
random_poisson = _from_numbers("poisson", lam=1)
random_negative_binomial = _from_numbers("negative_binomial", k=1, p=1)
random_generalized_negative_binomial = _from_numbers("generalized_negative_binomial", mu=1, alpha=1)
random_randint = _from_numbers("randint", low=None, high=None)

sample_uniform = _from_arrays("uniform", "low", "high")
sample_normal = _from_arrays("normal", "mu", "sigma")
sample_gamma = _from_arrays("gamma", "alpha", "beta")
sample_exponential = _from_arrays("exponential", "lam")
sample_poisson = _from_arrays("poisson", "lam")
sample_negative_binomial = _from_arrays("negative_binomial", "k", "p")
sample_generalized_negative_binomial = _from_arrays("generalized_negative_binomial", "mu", "alpha")
sample_multinomial, shuffle = random.multinomial, random.shuffle

random_pdf_uniform = random.pdf_uniform
random_pdf_normal = random.pdf_normal
random_pdf_gamma = random.pdf_gamma
random_pdf_exponential = random.pdf_exponential
random_pdf_poisson = random.pdf_poisson
random_pdf_negative_binomial = random.pdf_negative_binomial
random_pdf_generalized_negative_binomial = random.pdf_generalized_negative_binomial
random_pdf_dirichlet = random.pdf_dirichlet

linalg_gemm, linalg_gemm2 = linalg.gemm, linalg.gemm2
linalg_potrf, linalg_potri = linalg.potrf, linalg.potri
linalg_trmm, linalg_trsm = linalg.trmm, linalg.trsm
linalg_syrk, linalg_sumlogdiag = linalg.syrk, linalg.sumlogdiag
linalg_gelqf, linalg_syevd = linalg.gelqf, linalg.syevd
linalg_det, linalg_slogdet, linalg_inverse = linalg.det, linalg.slogdet, linalg.inverse
linalg_extractdiag, linalg_makediag = linalg.extractdiag, linalg.makediag
linalg_extracttrian, linalg_maketrian = linalg.extracttrian, linalg.maketrian
