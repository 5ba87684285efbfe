"""`mxnet.nd.random`."""

from __future__ import annotations

from typing import Any

from numbagrad import random
from numbagrad.mxnet import sampling
from numbagrad.mxnet.dialects import ND, AnyFunction
from numbagrad.mxnet.ndarray import densities, distributions
from numbagrad.mxnet.records import numbered
from numbagrad.mxnet.shape_rules import same_dtype, same_shape

__all__ = [
    "exponential",
    "exponential_like",
    "gamma",
    "gamma_like",
    "generalized_negative_binomial",
    "generalized_negative_binomial_like",
    "multinomial",
    "negative_binomial",
    "negative_binomial_like",
    "normal",
    "normal_like",
    "pdf_dirichlet",
    "pdf_exponential",
    "pdf_gamma",
    "pdf_generalized_negative_binomial",
    "pdf_negative_binomial",
    "pdf_normal",
    "pdf_poisson",
    "pdf_uniform",
    "poisson",
    "poisson_like",
    "randint",
    "randn",
    "shuffle",
    "uniform",
    "uniform_like",
]

_operator = ND.namespace("nd.random")


def _sampler(name: str, draw: AnyFunction | None = None, **defaults: Any) -> AnyFunction:
    return distributions.declare(
        _operator, name, draw or getattr(distributions, name), defaults, "* shape dtype device"
    )


def _like(name: str, **defaults: Any) -> AnyFunction:
    return distributions.declare(
        _operator,
        f"{name}_like",
        getattr(distributions, name),
        defaults,
        "data *",
        op=f"_random_{name}_like",
        inputs="data",
        shapes=same_shape,
    )


def _both(name: str, **defaults: Any) -> tuple[AnyFunction, AnyFunction]:
    return _sampler(name, **defaults), _like(name, **defaults)


uniform, uniform_like = _both("uniform", low=0, high=1)
normal, normal_like = _both("normal", loc=0, scale=1)
gamma, gamma_like = _both("gamma", alpha=1, beta=1)
poisson, poisson_like = _both("poisson", lam=1)
negative_binomial, negative_binomial_like = _both("negative_binomial", k=1, p=1)
generalized_negative_binomial, generalized_negative_binomial_like = _both(
    "generalized_negative_binomial", mu=1, alpha=1
)
exponential = _sampler("exponential", distributions.exponential_by_scale, scale=1)
exponential_like = _like("exponential", lam=1)
randint = _sampler("randint", low=None, high=None)
multinomial = _operator(
    sampling.categorical,
    "multinomial",
    op="_sample_multinomial",
    aliases="sample_multinomial",
    outputs=numbered(lambda attributes: 1 + bool(attributes["get_prob"])),
    dtypes=lambda attributes, known: {**same_dtype(attributes, known), "output1": known["data"]},
)
shuffle = _operator(
    lambda data: random.permutation(data), "shuffle", op="_shuffle", aliases="shuffle", shapes=same_shape
)

pdf_uniform = densities.declare(densities.uniform)
pdf_normal = densities.declare(densities.normal)
pdf_gamma = densities.declare(densities.gamma)
pdf_exponential = densities.declare(densities.exponential)
pdf_poisson = densities.declare(densities.poisson)
pdf_negative_binomial = densities.declare(densities.negative_binomial)
pdf_generalized_negative_binomial = densities.declare(densities.generalized_negative_binomial)
pdf_dirichlet = densities.declare(densities.dirichlet)


def randn(*shape: int, **options: Any) -> Any:
    """`normal`, with the sizes as arguments."""
    return normal(**({"shape": shape} if shape else {}), **options)
