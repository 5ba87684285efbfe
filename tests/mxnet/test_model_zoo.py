"""The vision models, against MXNet's own."""

import json
import textwrap

import numpy as np
import pytest
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx
from numbagrad.mxnet.gluon.model_zoo import model_store, vision
from numbagrad.mxnet.gluon.model_zoo.vision.common import makers

SIDES = {"alexnet": 63, "densenet": 221, "inception": 299, "squeezenet": 209}  # the least that they take; else 32
FAMILIES = (
    "alexnet densenet121 inceptionv3 mobilenet0.25 mobilenetv2_0.25 resnet18_v1 resnet50_v2 squeezenet1.1 vgg11_bn"
)


def side_for(name):
    return next((side for family, side in SIDES.items() if name.startswith(family)), 32)


def small():
    return vision.ResNetV1(vision.BasicBlockV1, [1], [2, 4], classes=3, thumbnail=True, prefix="net_")


def test_names_and_paths_are_those_of_mxnet():
    net = small()
    names = [name for name in net.collect_params() if name.endswith("weight")]
    assert names == ["net_conv0_weight", *(f"net_stage1_conv{k}_weight" for k in range(3)), "net_dense0_weight"]
    paths = [path.removesuffix(".weight") for path in net._collect_params_with_prefix() if path.endswith("weight")]
    assert paths == ["features.0", *(f"features.1.0.{each}" for each in ("body.0", "body.3", "downsample.0")), "output"]
    with pytest.raises(ValueError, match=r"no model 'lenet'.*resnet18_v1"):
        vision.get_model("lenet")


def test_pretrained_parameters_come_from_a_folder(tmp_path, monkeypatch):
    with pytest.raises(
        FileNotFoundError, match=rf"squeezenet1.1-33ba0f93.params or squeezenet1.1.params in {tmp_path}"
    ):
        vision.squeezenet1_1(pretrained=True, root=tmp_path)
    paths = vision.squeezenet1_1()._collect_params_with_prefix()
    shapes = {path: [size or 1 for size in each.shape] for path, each in paths.items()}
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    (folder := tmp_path / "models").mkdir()
    for value, ending in enumerate(["-0123abcd", "", "-33ba0f93"]):  # each is preferred to those before it
        arrays = {path: mx.nd.array(np.full(shape, value)) for path, shape in shapes.items()}
        mx.nd.save(str(folder / f"squeezenet1.1{ending}.params"), arrays)
        net = vision.get_model("SqueezeNet1.1", pretrained=True, device=mx.cpu(1))
        assert net.output[0].bias.data(mx.cpu(1)).asnumpy().tolist() == [value] * 1000
    model_store.purge()
    assert list(folder.iterdir()) == []


@pytest.mark.peers
def test_every_model_has_the_parameters_of_mxnet(tmp_path):
    describe = """
        import json
        def described(mx, name):
            net = mx.gluon.model_zoo.vision.get_model(name, prefix="net_", classes=7)
            parameters = net._collect_params_with_prefix().items()
            return [[path, each.name, list(each.shape), each.grad_req] for path, each in parameters]
    """
    program = "json.dump({name: described(mx, name) for name in sys.argv[2:]}, open(sys.argv[1], 'w'))"
    in_real_mxnet(f"{describe}\n        {program}", tmp_path / "theirs.json", *makers)
    exec(textwrap.dedent(describe), scope := {})
    theirs = json.loads((tmp_path / "theirs.json").read_text())
    assert len(theirs) == 34
    for name in makers:
        assert scope["described"](mx, name) == theirs[name], name


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with each family's parameters, an input and its output, from MXNet."""
    source = """
        for name, side in zip(sys.argv[2::2], sys.argv[3::2]):
            net = mx.gluon.model_zoo.vision.get_model(name, classes=7)
            net.initialize(mx.init.MSRAPrelu("in"))
            x = mx.nd.random.normal(shape=(1, 3, int(side), int(side)))
            net(x)
            for key, each in net.collect_params("(?!.*weight)").items():
                middle = key.endswith(("gamma", "var"))
                each.set_data(mx.nd.random.uniform(middle - 0.2, middle + 0.2, each.shape))
            net.save_parameters(f"{sys.argv[1]}/{name}.params")
            numpy.savez(f"{sys.argv[1]}/{name}.npz", x=x.asnumpy(), out=net(x).asnumpy())
    """
    folder = tmp_path_factory.mktemp("models")
    in_real_mxnet(source, folder, *[str(each) for name in FAMILIES.split() for each in (name, side_for(name))])
    return folder


@pytest.mark.peers
@pytest.mark.parametrize("name", FAMILIES.split())
def test_each_family_gives_the_outputs_of_mxnet_which_reads_its_export(trained, name):
    net = vision.get_model(name, pretrained=True, root=trained, classes=7)
    with np.load(trained / f"{name}.npz") as values:
        out, expected = net(mx.nd.array(values["x"])).asnumpy(), values["out"]
    assert np.abs(out - expected).max() < 1e-4 * np.abs(expected).max()
    net.export(str(trained / name))
    source = """
        stem = sys.argv[1]
        net = mx.gluon.SymbolBlock.imports(stem + "-symbol.json", ["data"], stem + "-0000.params")
        values = numpy.load(stem + ".npz")
        assert abs(net(mx.nd.array(values["x"])).asnumpy() - values["out"]).max() < 1e-4 * abs(values["out"]).max()
    """
    in_real_mxnet(source, trained / name)
