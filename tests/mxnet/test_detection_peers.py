"""The detection operators beside the real MXNet 1.9.1, forward and backward, on cases that are drawn from a seed."""

import pickle

import numpy as np
import pytest
from detection_cases import CASES, RUN, cases_of
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx
from numbagrad.mxnet.gluon.deformable import DeformableConvolution, ModulatedDeformableConvolution

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("count", [3, pytest.param(40, marks=pytest.mark.nightly)])
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_are_those_of_mxnet(name, count, tmp_path):
    cases, names = cases_of(name, count), {"mx": mx, "numpy": np}
    listed = [([x.tolist() for x in inputs], options) for inputs, options in cases]  # its NumPy is older
    (tmp_path / "cases").write_bytes(pickle.dumps(listed, 4))
    source = """
import pickle
cases = pickle.load(open(sys.argv[1] + "/cases", "rb"))
backward = sys.argv[2] not in ("RROIAlign", "ModulatedDeformableConvolution")  # which it lacks on a CPU
results = [[x.tolist() for x in run(sys.argv[2], *case, backward=backward)] for case in cases]
pickle.dump(results, open(sys.argv[1] + "/results", "wb"))
"""
    in_real_mxnet(RUN + source, tmp_path, name)
    exec(RUN, names)
    for case, results in zip(cases, pickle.loads((tmp_path / "results").read_bytes()), strict=True):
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
