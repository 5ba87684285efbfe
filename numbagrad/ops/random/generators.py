"""`Generator` and `RandomState`: the module's functions, each run under a stream of the object's own."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.random import choosing, continuous, counts, covariances, gammas, sampling
from numbagrad.ops.random.keys import Stream
from numbagrad.ops.random.parameters import NOT_NEGATIVE, REAL, Domain, Request, Size, within
from numbagrad.ops.random.seeds import Seed, as_text

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WIDTH = Domain(lambda x: (x >= 0) & (x < math.inf), "must be finite and not negative")


def _method(function: Callable[Arguments, Result]) -> Callable[Concatenate[Any, Arguments], Result]:
    """`function`, with its signature and docstring, drawing from the stream of the object that it is called on."""

    @functools.wraps(function)
    def method(self: _Distributions, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with Switch(stream=self._stream):
            return function(*arguments, **keywords)

    signature = inspect.signature(function)
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
    method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return method


def _whole(bound: ArrayLike) -> ArrayLike:
    """NumPy takes a bound such as 1e6."""
    return int(bound) if isinstance(bound, float) else bound


class _Distributions:
    """What the two kinds of generator share."""

    __slots__ = ("__weakref__", "_stream")
    _SALT = ""

    def __init__(self, seed: Seed = None) -> None:
        if isinstance(seed, _Distributions | Stream):
            self._stream: Stream = seed if isinstance(seed, Stream) else seed._stream
        else:
            self._stream = Stream(self._salted(seed))

    def _salted(self, seed: Seed) -> str | None:
        text = as_text(seed, type(self).__name__)
        return None if text is None else self._SALT + text

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (type(self), self._stream), getattr(self, "__dict__", None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(Threefry) at {id(self):#x}"

    beta = _method(gammas.beta)
    binomial = _method(counts.binomial)
    bytes = _method(counts.bytes)
    chisquare = _method(gammas.chisquare)
    dirichlet = _method(gammas.dirichlet)
    exponential = _method(continuous.exponential)
    f = _method(gammas.f)
    gamma = _method(gammas.gamma)
    geometric = _method(counts.geometric)
    hypergeometric = _method(counts.hypergeometric)
    laplace = _method(continuous.laplace)
    logistic = _method(continuous.logistic)
    lognormal = _method(continuous.lognormal)
    multinomial = _method(counts.multinomial)
    multivariate_normal = _method(covariances.multivariate_normal)
    negative_binomial = _method(counts.negative_binomial)
    pareto = _method(continuous.pareto)
    poisson = _method(counts.poisson)
    power = _method(continuous.power)
    random = _method(sampling.random)
    rayleigh = _method(continuous.rayleigh)
    shuffle = _method(choosing.shuffle)
    standard_cauchy = _method(continuous.standard_cauchy)
    standard_exponential = _method(continuous.standard_exponential)
    standard_gamma = _method(gammas.standard_gamma)
    standard_normal = _method(sampling.standard_normal)
    standard_t = _method(gammas.standard_t)
    triangular = _method(continuous.triangular)
    vonmises = _method(continuous.vonmises)
    wald = _method(continuous.wald)
    weibull = _method(continuous.weibull)
    zipf = _method(counts.zipf)

    # Those that NumPy spells or checks in another way than the module does.

    def _scaled(self, kind: sampling.Sample, loc: ArrayLike, scale: ArrayLike, *options: Any) -> Array:
        request = Request(kind.label, *options, loc=(loc, REAL), scale=(scale, NOT_NEGATIVE))
        loc, scale = request.checked
        with Switch(stream=self._stream):
            return kind.draw(loc, scale, request.shape, request.dtype, request.device)

    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        dtype: DTypeLike = None,
        *,
        device: str | None = None,
    ) -> Array:
        """Normally distributed numbers, of mean `loc` and standard deviation `scale`, which must not be negative."""
        return self._scaled(sampling.NORMAL, loc, scale, size, dtype, device)

    def gumbel(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Size = None,
        dtype: DTypeLike = None,
        *,
        device: str | None = None,
    ) -> Array:
        """Numbers from the Gumbel distribution, whose mode is `loc`. `scale` must not be negative."""
        return self._scaled(sampling.GUMBEL, loc, scale, size, dtype, device)

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Array:
        """Random entries of `a` along `axis`, or of `arange(a)`, equally likely or with the probabilities `p`.

        `shuffle=False` allows any order, and the order here is random all the same.
        """
        with Switch(stream=self._stream):
            return choosing.choice(a, size, replace, p, axis)

    def permutation(self, x: ArrayLike, axis: int = 0) -> Array:
        """A copy of `x` in random order along `axis`; for an integer, `arange(x)` in random order."""
        with Switch(stream=self._stream):
            return choosing.permutation(x, axis)


def _restored(kind: type[_Distributions], stream: Stream) -> _Distributions:
    generator = object.__new__(kind)  # a subclass's `__init__` may take anything
    generator._stream = stream
    return generator


class Generator(_Distributions):
    """A stream of random numbers of its own, with the methods of NumPy's `Generator`. See `default_rng`.

    The numbers are not NumPy's for the same seed. They are Arrays: in the dtype of the parameters, or else float32,
    unless `dtype` asks for another. Parameters may be arrays, which broadcast against each other and to `size`.
    """

    __slots__ = ()
    _SALT = "Generator "  # so that it is unrelated to the global stream of the same seed, as in NumPy

    permuted = _method(choosing.permuted)

    @property
    def bit_generator(self) -> Stream:
        """Its stream, whose `state` is an integer that can be read, and assigned to go on from there."""
        return self._stream

    def spawn(self, n_children: int) -> list[Self]:
        """New generators, independent of this one, of each other and of earlier children. The seed fixes them all."""
        (count,) = as_shape(integer(n_children, "spawn", "n_children"), "spawn")
        return [type(self)(self._stream.child()) for _ in range(count)]

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = "int64",
        endpoint: bool = False,
        *,
        device: str | None = None,
    ) -> Array:
        """Equally likely integers from `low` up to `high`, or from 0 up to `low`. Only `endpoint` includes that."""
        with Switch(stream=self._stream):
            return sampling.integers(_whole(low), _whole(high), size, dtype, device=device, endpoint=endpoint)

    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Size = None,
        dtype: DTypeLike = None,
        *,
        device: str | None = None,
    ) -> Array:
        """Numbers spread evenly from `low` up to `high`, which only rounding can reach, and which must not be less."""
        request = Request("uniform", size, dtype, device, low=(low, REAL), high=(high, REAL))
        low, high = request.checked
        width = within(_WIDTH, high - low, "uniform: high - low")
        with Switch(stream=self._stream):
            return sampling.UNIFORM.draw(low, width, request.shape, request.dtype, request.device)


class RandomState(_Distributions):
    """A stream of random numbers of its own, with the methods of NumPy's older `RandomState`.

    The numbers are not NumPy's for the same seed. `RandomState(n)` starts where `seed(n)` puts the global stream.
    All else is as `default_rng` says.
    """

    __slots__ = ()

    rand = _method(sampling.rand)
    randn = _method(sampling.randn)
    random_sample = _method(sampling.random)
    uniform = _method(sampling.uniform)

    def seed(self, seed: Seed = None) -> None:
        """Restart the stream. Compiled functions that draw from it see that."""
        self._stream.seed(self._salted(seed))

    def get_state(self) -> int:
        """Where the stream stands: an integer, and not NumPy's tuple."""
        return self._stream.state

    def set_state(self, state: int) -> None:
        """Go on from where the stream stood when `get_state` returned `state`."""
        self._stream.state = state

    def randint(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = "int64",
        *,
        device: str | None = None,
    ) -> Array:
        """Equally likely integers from `low` up to but not including `high`; with no `high`, from 0 up to `low`."""
        with Switch(stream=self._stream):
            return sampling.integers(_whole(low), _whole(high), size, dtype, device=device)


GENERATORS = (Generator, RandomState)


def default_rng(seed: Seed = None) -> Generator:
    """A `Generator`: a stream of random numbers that leaves the global one and all others alone.

    Equal seeds give equal numbers, but **not the numbers that NumPy gives**. `seed` is an integer from 0, a sequence of
    those, or None to be seeded from the system. A `Generator` is returned as it is, and a `RandomState` shares its
    stream. One of NumPy's generators or a `SeedSequence` supplies a seed.

    A compiled function draws new numbers at each call, unless it makes the generator itself from a seed. Under `vmap`
    and in loops, each example or step draws its own. Pickles and deep copies go on from where the original stood.
    In a DataLoader's worker processes, each batch gets numbers of its own.

    ```python
    import numbagrad as ng

    rng = ng.random.default_rng(0)
    noisy = ng.jit(lambda x, rng: x + rng.normal(size=x.shape))
    assert (noisy(ng.zeros(3), rng) != noisy(ng.zeros(3), rng)).all()
    ```
    """
    return seed if isinstance(seed, Generator) else Generator(seed)
