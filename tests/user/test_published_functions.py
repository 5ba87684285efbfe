"""Unmodified jitted functions of FinancePy, hapsira (a fork of poliastro) and QuantEcon, by finite differences."""

import importlib

import numpy as np
import pytest

import numbagrad as ng

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore")]
R, V = np.array([1.1, 0.3, -0.2]), np.array([-0.2, 0.9, 0.3])
TIMES, DISCOUNTS = np.array([0.0, 1.0, 2.0, 5.0]), np.array([1.0, 0.97, 0.93, 0.8])

SCALAR = {
    "financepy.utils.math.normcdf": (-0.7,),
    "financepy.utils.math.normcdf_slow": (0.4,),
    "financepy.utils.math.norminvcdf": (0.01,),
    "financepy.utils.math.phi2": (0.3, -0.2, 0.5),
    "financepy.models.black_scholes_analytic.european_value": (100.0, 1.5, 95.0, 0.03, 0.01, 0.2, 1),
    "financepy.models.black_scholes_analytic.gamma": (100.0, 1.5, 95.0, 0.03, 0.01, 0.2, 2),
    "financepy.models.black_scholes_analytic.bjerksund_stensland_value": (100.0, 1.5, 95.0, 0.03, 0.05, 0.2, 3),
    "hapsira.core.angles.M_to_E": (1.0, 0.4),
    "hapsira.core.angles.M_to_F": (1.0, 1.4),
    "hapsira.core.angles.E_to_nu": (1.0, 0.4),
    "hapsira.core.angles.M_to_D": (0.8,),
    "hapsira.core.propagation.farnocchia.nu_from_delta_t": (2.0, 0.995, 1.0, 1.1),
    "hapsira._math.special.stumpff_c2": (0.5,),
}
ON_ARRAYS = {
    "financepy.models.equity_crr_tree.crr_tree_val": (100.0, 0.05, 0.01, 0.25, 40, 1.01, 4, 103.0, 1),
    "financepy.market.curves.interpolator._uinterpolate": (1.4, TIMES + 0.1, DISCOUNTS, 1),
    "financepy.models.volatility_fns.vol_function_svi": (np.array([0.2, 0.6, -0.3, 0.4, 0.3]), 1.0, 1.1, 2.0),
    "financepy.utils.stats.stdev": (R,),
    "financepy.utils.stats.correlation": (R, V),
    "hapsira.core.elements.rv2coe": (1.0, R, V),
    "hapsira.core.elements.coe2rv": (1.0, 1.2, 0.3, 0.4, 0.5, 0.6, 0.7),
    "hapsira.core.elements.eccentricity_vector": (1.0, R, V),
    "hapsira.core.propagation.vallado.vallado": (1.0, R, V, 0.7, 100),
    "hapsira.core.propagation.farnocchia.farnocchia_rv": (1.0, R, V, 0.7),
    "hapsira.core.propagation.markley.markley": (1.0, R, V, 0.7),
    "hapsira.core.perturbations.J2_perturbation": (0.0, np.concatenate([R, V]), 1.0, 0.001, 0.9),
    "quantecon._inequality.lorenz_curve": (DISCOUNTS,),
    "quantecon._inequality.gini_coefficient": (DISCOUNTS,),
    "quantecon.quad._qnwlege1": (4, -0.5, 2.0),
}


def flat(xp, result):
    return xp.concat([xp.reshape(xp.asarray(x), (-1,)) for x in (result if isinstance(result, tuple) else [result])])


@pytest.mark.parametrize("name", SCALAR | ON_ARRAYS)
def test_a_published_function(name):
    module, _, function = name.rpartition(".")
    original, inputs = getattr(importlib.import_module(module), function), (SCALAR | ON_ARRAYS)[name]
    ours = (ng.elementwise if name in SCALAR else ng.differentiable)(original)
    positions = tuple(k for k, x in enumerate(inputs) if not isinstance(x, int))
    arrays = [np.asarray(x) if k in positions else x for k, x in enumerate(inputs)]
    np.testing.assert_allclose(flat(ng, ours(*arrays)).asnumpy(), flat(np, original(*inputs)), rtol=1e-11, atol=1e-14)
    for k, got in zip(positions, ng.jacobian(lambda *xs: flat(ng, ours(*xs)), positions)(*arrays), strict=True):

        def moved(step, k=k):
            return flat(np, original(*inputs[:k], inputs[k] + step.reshape(np.shape(inputs[k]))[()], *inputs[k + 1 :]))

        want = np.array([(moved(step) - moved(-step)) / 2e-6 for step in 1e-6 * np.eye(arrays[k].size)]).T
        np.testing.assert_allclose(got.asnumpy().reshape(want.shape), want, rtol=1e-5, atol=1e-7)
