"""Unmodified array functions of published packages: reverse mode against finite differences of the originals.

They were chosen for being differentiable at these inputs. What a function writes into its arguments counts as a result.
"""

import pkgutil
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.extending import is_jitted
from numba.stencils.stencil import StencilFunc

import numbagrad as ng

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
_random = np.random.default_rng(0)


class Named(NamedTuple):
    """An argument that is itself a published function, and is imported only when the test runs."""

    name: str


def normal(*shape):
    return _random.normal(size=shape)


def uniform(low, high, *shape):
    return _random.uniform(low, high, shape)


def integers(below, *shape):
    return _random.integers(0, below, shape)


def phasors(*shape):
    return uniform(0.5, 1.5, *shape) + 1j * uniform(0.2, 1, *shape)


def windows(series, length):
    return np.lib.stride_tricks.sliding_window_view(series, length)


A, B = normal(12), normal(12)
QUERY = normal(4)
MOMENTS = windows(A, 4) @ QUERY, QUERY.mean(), QUERY.std(), windows(A, 4).mean(1), windows(A, 4).std(1)
YES, NO = np.ones(9, bool), np.zeros(9, bool)
BAND = abs(np.arange(5)[:, None] - np.arange(6)) <= 2
TABLE = np.where(uniform(0, 1, 2, 3, 4) < 0.2, np.nan, integers(4, 2, 3, 4) + 0.5)
DEPTHS = np.array([-np.inf, 0.0, 0.8, 1.5])
LAYERS = 0.4, 1.1, 1, 2, DEPTHS, *(phasors(1, 4) for _ in range(4)), uniform(0.2, 1, 1, 2)
DTW_STEPS = np.array([[1, 1], [0, 1], [1, 0]])
DTW_START = np.pad([[0.5]], ((1, 3), (1, 4)), constant_values=np.inf)

LIBROSA = {
    "core.audio:__lpc": (normal(12, 1), 3, *np.eye(1, 4)[[0, 0], :, None], np.zeros((1, 1)), np.zeros((1, 1)), 1e-12),
    "core.pitch:_pi_stencil": (np.array([0.1, 1.0, 0.4, 0.9, 1.1, 0.2, 0.7, 0.3]),),
    "core.spectrum:__overlap_add": (normal(2, 9), normal(2, 4, 4), 2),
    "feature.utils:__stack": (np.zeros((6, 4)), normal(2, 8), 3, 2),
    "filters:__window_ss_fill": (normal(9), normal(4), 4, 2),
    "sequence:__dtw_calc_accu_cost": (
        *(uniform(0.1, 1, 4, 5), DTW_START, np.zeros((5, 6), np.int32), DTW_STEPS),
        *(uniform(1, 2, 3), uniform(0, 1, 3), 1, 1),
    ),
    "sequence:__rqa_dp": (normal(5, 5) + 0.7, 0.3, 0.2, True),
    "sequence:_viterbi": (normal(6, 3), normal(3, 3), normal(3)),
    "util.matching:__jaccard": (np.array([0.5, 2.0]), np.array([0.2, 1.4])),
    "util.utils:__shear_dense": (normal(3, 4), 1, -1),
}
PYLOPS = {
    "basicoperators._spread_numba:_matvec_numba_table": (
        *(normal(6), normal(4, 5), (2, 3), True, TABLE, uniform(0, 1, 2, 3, 4)),
    ),
    "basicoperators._spread_numba:_rmatvec_numba_table": (
        *(normal(20), normal(2, 3), (2, 3), (4, 5), True, TABLE, uniform(0, 1, 2, 3, 4)),
    ),
    "signalprocessing._fourierradon2d_numba:_radon_inner_2d": (
        *(phasors(2, 3), phasors(4, 3), normal(3), normal(2), normal(4), 0, 3, 2, 4),
    ),
    "signalprocessing._fourierradon3d_numba:_aradon_inner_3d": (
        *(phasors(2, 2, 3), phasors(3, 2, 3), normal(3), normal(2), normal(2), normal(3), normal(2), 1, 3, 2, 2, 3, 2),
    ),
    "signalprocessing._radon2d_numba:_hyperbolic_numba": (normal(5), 1.5, 0.7),
    "signalprocessing._radon2d_numba:_create_table_numba": (
        *(Named("pylops.signalprocessing._radon2d_numba:_parabolic_numba"), normal(4), normal(2), 5, 2, 4, True),
    ),
    "signalprocessing._spraying2d_numba:_spray_forward_numba": (normal(4, 5), normal(4, 5), 2, 0.8, normal(4, 5)),
    "signalprocessing._spraying2d_numba:_spray_adjoint_numba": (normal(4, 5), normal(4, 5), 2, 0.8, normal(4, 5)),
    "signalprocessing.nonstatconvolve2d:NonStationaryConvolve2D._matvec_rmatvec": (
        *(normal(4, 5), np.zeros((4, 5)), normal(2, 2, 3, 3), (3, 3), (4, 5), 1.0, 1.0, 2.0, 2.0, 2, 2, True),
    ),
    "utils._pwd2d_numba:_conv_allpass_numba": (normal(7, 4), normal(7, 4), 2, normal(7, 4), normal(7, 4)),
    "waveeqprocessing.kirchhoff:Kirchhoff._trav_kirch_matvec": (
        *(normal(5), np.zeros((3, 6)), 3, 6, 5, integers(6, 5, 3), uniform(0, 1, 5, 3)),
    ),
    "waveeqprocessing.kirchhoff:Kirchhoff._travsrcrec_kirch_matvec": (
        *(normal(5), np.zeros((4, 8)), 2, 2, 8, 5, 0.25, uniform(0, 1, 5, 2), uniform(0, 1, 5, 2)),
    ),
    "waveeqprocessing.kirchhoff:Kirchhoff._travsrcrec_kirch_rmatvec": (
        *(normal(4, 8), np.zeros(5), 2, 2, 8, 5, 0.25, uniform(0, 1, 5, 2), uniform(0, 1, 5, 2)),
    ),
}
STUMPY = {
    "aamp:_aamp": (A, B, 4, YES, YES, 3.0, np.arange(2, 9), True, 1),
    "core:_compute_multi_PI": (2, 1, uniform(1, 2, 2, 5), np.zeros(5), 0, normal(2, 3), integers(5, 2, 3), 2.0),
    "core:_mass": (QUERY, A, *MOMENTS, False, NO),
    "core:_merge_topk_PI": (normal(6), normal(6), np.arange(6), np.arange(6) + 1),
    "core:_p_norm_distance_profile": (QUERY, A, 3.0),
    "core:_rolling_nanstd_1d": (np.where(np.arange(12) == 5, np.nan, A), 4),
    "core:_shift_insert_at_index": (normal(6), 2, 0.5),
    "core:_sliding_dot_product": (QUERY, A),
    "core:_welford_nanvar": (A, 4, YES),
    "maamp:_compute_multi_p_norm": (
        *(2, 5, 2, np.zeros((2, 5)), normal(2, 7), 3, 1, np.ones((2, 5), bool), np.ones((2, 5), bool), 2.0),
        *(np.zeros((2, 5)), uniform(20, 30, 2, 5), uniform(1, 2, 2, 5)),
    ),
    "stump:_stump": (
        *(A, B, 4, windows(A, 4).mean(1), windows(B, 4).mean(1), 1 / windows(A, 4).std(1), 1 / windows(B, 4).std(1)),
        *(windows(A, 3).mean(1), windows(B, 3).mean(1), YES, YES, NO, NO, np.arange(2, 9), True, 1),
    ),
}
TSLEARN = {
    "barycenters.softdtw:_njit_softdtw_func_from_distance_matrix": (
        *(normal(5, 2), normal(6, 2), uniform(0, 2, 5, 6), 0.5, 1.0, np.ones((5, 6), bool)),
    ),
    "metrics._dtw:_njit_accumulated_matrix": (normal(5, 2), normal(6, 2), BAND),
    "metrics._frechet:_njit_accumulated_matrix": (normal(5, 2), normal(6, 2), BAND),
    "metrics._soft_dtw:_njit_accumulated_matrix": (normal(5, 2), normal(6, 2), BAND, 0.7),
    "metrics._soft_dtw:_njit_accumulated_matrix_from_distance_matrix": (uniform(0, 2, 5, 6), BAND, 0.7, normal(5, 6)),
    "metrics.cysax:cydist_1d_sax": (integers(4, 3, 4), integers(4, 3, 4), normal(4), normal(4), 9),
    "metrics.cysax:cydist_sax": (integers(6, 4, 2), integers(6, 4, 2), normal(5), 8),
    "metrics.cysax:inv_transform_1d_sax": (integers(4, 2, 3, 2), normal(4), normal(4), 9),
    "metrics.cysax:inv_transform_paa": (normal(2, 3, 2), 7),
    "metrics.cysax:inv_transform_sax": (integers(4, 2, 3, 2), normal(4), 7),
    "metrics.dtw_variants:_njit_lb_envelope": (normal(7, 2), 1),
    "metrics.dtw_variants:_njit_subsequence_cost_matrix": (normal(3, 2), normal(7, 2)),
    "metrics.soft_dtw_fast:_njit_jacobian_product_sq_euc": (normal(3, 2), normal(4, 2), normal(3, 4), normal(3, 2)),
    "metrics.soft_dtw_fast:_njit_soft_dtw_batch": (uniform(0, 2, 2, 3, 4), np.zeros((2, 5, 6)), 1.5),
    "metrics.soft_dtw_fast:_njit_soft_dtw_grad": (uniform(0, 2, 4, 5), uniform(0, 1, 5, 6), np.zeros((5, 6)), 1.5),
}
EMPYMOD = {
    "kernel:reflections": (DEPTHS, phasors(1, 4), phasors(1, 1, 4, 2), 2, 1),
    "kernel:fields": (DEPTHS, *0.3 * phasors(2, 1, 1, 2, 2), phasors(1, 1, 4, 2), 2, 1, 0.4, 11, True),
    "kernel:greenfct": (*LAYERS, 11, False, False, False),
    "kernel:wavenumber": (*LAYERS, 11, False, False, False),
}
QUANTECON = {
    "_lss:simulate_linear_model": (0.5 * normal(3, 3), normal(3), normal(3, 4), 5),
    "markov.approximation:_fill_tauchen": (np.linspace(-1, 1, 4), np.zeros((4, 4)), 4, 0.8, 0.5, 1 / 3),
    "markov.gth_solve:_gth_solve_jit": (uniform(0.1, 1, 4, 4), np.zeros(4)),
    "markov.utilities:_s_wise_max": (np.arange(7), np.array([0, 3, 5, 7]), normal(7), np.zeros(3)),
    "optimize.lcp_lemke:lcp_lemke": (2 * np.eye(3) + uniform(-0.5, 0.5, 3, 3), np.array([-1.0, 0.7, -0.4])),
    "optimize.linprog_simplex:linprog_simplex": (uniform(1, 2, 3), np.eye(3) + uniform(0, 0.5, 3, 3), uniform(1, 2, 3)),
    "optimize.minmax:minmax": (np.eye(3) + uniform(-0.3, 0.3, 3, 3),),
    "optimize.pivoting:_pivoting": (uniform(0.5, 2, 3, 4), 2, 1),
}
FINANCEPY = {
    "models.loss_dbn_builder:indep_loss_dbn_recursion_gcd": (3, uniform(0.1, 0.5, 3), np.array([1.5, 2.5, 1.5])),
    "models.sabr:vol_function_sabr": (np.array([0.2, 0.6, -0.3, 0.4]), 1.0, 1.1, 2.0),
    "utils.math:band_matrix_multiplication": (normal(5, 4), 1, 2, normal(5)),
    "utils.math:cholesky": (np.cov(normal(3, 10)),),
    "utils.math:maxaxis": (normal(3, 4),),
    "utils.math:solve_tridiagonal_matrix": (normal(5, 3) + np.array([0, 5, 0]), normal(5)),
    "utils.stats:moment": (normal(6), 3),
}
PACKAGES = {
    "librosa": LIBROSA,
    "pylops": PYLOPS,
    "stumpy": STUMPY,
    "tslearn": TSLEARN,
    "empymod": EMPYMOD,
    "quantecon": QUANTECON,
    "financepy": FINANCEPY,
}
CASES = {f"{package}.{name}": inputs for package, cases in PACKAGES.items() for name, inputs in cases.items()}


def load(name):
    found = pkgutil.resolve_name(name)
    if isinstance(found, StencilFunc):  # librosa, too, calls it only from compiled code
        return numba.njit(lambda x: found(x))
    return found if is_jitted(found) else numba.njit(parallel=True)(found)  # as PyLops compiles its static methods


def is_inexact(x):
    return isinstance(x, np.ndarray) and x.dtype.kind in "fc"


def real_parts(xp, result):
    """Real arrays, so that no convention for complex gradients comes in."""
    if isinstance(result, tuple | list):
        return [part for each in result for part in real_parts(xp, each)]
    if result is None:
        return []
    result = xp.asarray(result)
    return [result.real, result.imag] if np.dtype(result.dtype).kind == "c" else [result]


class Problem:
    """A call, as a function from the real parts of its float arrays to those of its results and what it writes."""

    def __init__(self, name):
        self.original = load(name)
        self.inputs = [load(x.name) if isinstance(x, Named) else x for x in CASES[name]]
        self.point = [part.copy() for part in real_parts(np, list(filter(is_inexact, self.inputs)))]
        after = self._arguments(np, self.point)
        self.returns = self.original(*after) is not None
        arrays = [k for k, x in enumerate(self.inputs) if isinstance(x, np.ndarray)]
        self.written = [k for k in arrays if not np.array_equal(after[k], self.inputs[k], equal_nan=True)]
        self.results = self.run(np, self.original, self.point)
        # Tables have borders of infinity, or of the greatest float.
        self.counted = [(abs(x) < 1e100) & (x.dtype.kind == "f") for x in self.results]
        random = np.random.default_rng(1)
        self.cotangents = [random.normal(size=x.shape) for x in self.results]

    def _arguments(self, xp, point):
        parts = iter(point)

        def argument(x):
            if not is_inexact(x):
                return xp.array(x) if isinstance(x, np.ndarray) else x
            return next(parts) + 1j * next(parts) if x.dtype.kind == "c" else next(parts).copy()

        return list(map(argument, self.inputs))

    def run(self, xp, function, point):
        arguments = self._arguments(xp, point)
        return real_parts(xp, [function(*arguments), [arguments[k] for k in self.written]])

    def total(self, xp, function, point):
        terms = zip(self.run(xp, function, point), self.counted, self.cotangents, strict=True)
        return sum((xp.where(counted, x, 0.0) * weights).sum() for x, counted, weights in terms if counted.any())

    def differences(self, k, step=1e-6):
        def moved(by):
            return self.total(np, self.original, [x + by if j == k else x for j, x in enumerate(self.point)])

        shape = self.point[k].shape
        steps = step * np.eye(self.point[k].size).reshape(-1, *shape)
        return np.reshape([(moved(by) - moved(-by)) / (2 * step) for by in steps], shape)


@pytest.mark.parametrize("name", CASES)
def test_a_published_array_function(name):
    problem = Problem(name)
    options = {"in_place": True} if problem.written and problem.returns else {}
    ours, point = ng.differentiable(problem.original, **options), list(map(ng.array, problem.point))
    for got, want in zip(problem.run(ng, ours, point), problem.results, strict=True):
        np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-11, atol=1e-13)
    wanted = [problem.differences(k) for k in range(len(point))]
    scale = max(abs(want).max() for want in wanted)
    assert scale > 1e-3
    for got, want in zip(ng.grad(lambda point: problem.total(ng, ours, point))(point), wanted, strict=True):
        np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-5, atol=1e-7 * scale, equal_nan=False)
