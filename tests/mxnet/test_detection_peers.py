"""The detection operators beside the real MXNet 1.9.1, forward and backward, on cases that are drawn from a seed."""

import pickle

import numpy as np
import pytest
from detection_cases import CASES, RUN, cases_of
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx
from numbagrad.mxnet.gluon.deformable import DeformableConvolution, ModulatedDeformableConvolution

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module", params=[2, pytest.param(40, marks=pytest.mark.nightly)])
def expected(request, tmp_path_factory):
    """For each operator, MXNet's results and gradients for so many cases. They travel as lists, as its NumPy is old."""
    folder = tmp_path_factory.mktemp("detection")
    cases = {
        name: [([x.tolist() for x in inputs], options) for inputs, options in cases_of(name, request.param)]
        for name in CASES
    }
    (folder / "cases").write_bytes(pickle.dumps(cases, 4))
    source = """
import pickle
results = {}
for name, cases in pickle.load(open(sys.argv[1] + "/cases", "rb")).items():
    backward = name not in ("RROIAlign", "ModulatedDeformableConvolution")  # which it lacks on a CPU
    results[name] = [[x.tolist() for x in run(name, *case, backward=backward)] for case in cases]
with open(sys.argv[1] + "/results", "wb") as file:
    pickle.dump(results, file)
"""
    in_real_mxnet(RUN + source, folder)
    return pickle.loads((folder / "results").read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_those_of_mxnet(name, expected):
    exec(RUN, names := {"mx": mx, "numpy": np})
    for case, results in zip(cases_of(name, len(expected[name])), expected[name], strict=True):
        for number, (got, want) in enumerate(zip(names["run"](name, *case), map(np.float32, results), strict=False)):
            scale = max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, 0, 1e-5 * scale, err_msg=f"{number} of {case[1]}", strict=True)


@pytest.mark.parametrize("kind", [DeformableConvolution, ModulatedDeformableConvolution])
def test_mxnet_loads_and_imports_the_deformable_layers(kind, tmp_path):
    options = {"padding": 1, "groups": 2, "num_deformable_group": 2, "activation": "tanh", "prefix": "d_"}
    layer, x = kind(6, 3, offset_weight_initializer="xavier", **options), mx.nd.random.normal(shape=(2, 4, 5, 6))
    layer.initialize()
    layer.hybridize()
    mx.nd.save(tmp_path / "values", [x, layer(x)])
    layer.save_parameters(tmp_path / "layer.params")
    layer.export(tmp_path / "net")
    source = f"""
        layer, folder = mx.gluon.contrib.cnn.{kind.__name__}(6, 3, **{options}), sys.argv[1]
        assert list(layer.collect_params()) == {list(layer.collect_params())}
        layer.load_parameters(folder + "/layer.params")
        imported = mx.gluon.SymbolBlock.imports(folder + "/net-symbol.json", "data", folder + "/net-0000.params")
        x, out = mx.nd.load(folder + "/values")
        for net in layer, imported:
            numpy.testing.assert_allclose(net(x).asnumpy(), out.asnumpy(), atol=1e-5)
    """
    in_real_mxnet(source, tmp_path)
