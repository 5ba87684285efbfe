"""Users' CustomOps: eagerly, under autograd, and in compiled code."""

import gc
import weakref

import numpy as np
import pytest

from numbagrad import mxnet as mx

calls = []


class Scaled(mx.operator.CustomOp):
    """`factor * a * b` and `a + 1`. It keeps `b` on itself, and counts its passes in its state."""

    def __init__(self, factor):
        self.factor, self.uses = factor, 0

    def forward(self, is_train, req, in_data, out_data, aux):
        self.b, self.uses = in_data[1].asnumpy(), self.uses + 1
        calls.append(("forward", bool(is_train), mx.autograd.is_recording(), req, self.uses, weakref.ref(self)))
        self.assign(out_data[0], req[0], self.factor * in_data[0].asnumpy() * self.b)
        self.assign(out_data[1], req[1], in_data[0] + 1)
        aux[0][0] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        calls.append(("backward", req))
        self.assign(in_grad[0], req[0], self.factor * out_grad[0].asnumpy() * self.b + out_grad[1].asnumpy())
        self.assign(in_grad[1], req[1], self.factor * out_grad[0] * in_data[0])
        aux[0][1] = aux[0][0]


@mx.operator.register("scaled")
class ScaledProp(mx.operator.CustomOpProp):
    def __init__(self, factors):
        super().__init__()
        assert factors in ("[3, 0]", "[3,1e-3]", "1")
        self.factor = float(factors.strip("[]").split(",")[0])

    def list_arguments(self):
        return ["a", "b"]

    def list_outputs(self):
        return ["product", "next"]

    def list_auxiliary_states(self):
        return ["counts"]

    def infer_shape(self, in_shape):
        return [in_shape[0]] * 2, [in_shape[0]] * 2, [(2,)]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        assert (ctx, in_shapes[2], in_dtypes) == (mx.cpu(), [2], [0, 0, 0])
        return Scaled(self.factor)


class Net(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.counts = self.params.get("counts", shape=(2,), init="zeros", grad_req="null")

    def hybrid_forward(self, F, a, b, counts):
        product, _ = F.Custom(a * 2, b=b, counts=counts, factors=[3, 0], op_type="scaled")
        return product + 1


def register(name, forward, backward=None, need_top_grad=True, **members):
    op = type("Op", (mx.operator.CustomOp,), {"forward": forward} | ({"backward": backward} if backward else {}))
    members["__init__"] = lambda self: mx.operator.CustomOpProp.__init__(self, need_top_grad)
    mx.operator.register(name)(
        type("Prop", (mx.operator.CustomOpProp,), {"create_operator": lambda *_: op()} | members)
    )


@pytest.mark.parametrize("is_compiled", [False, True])
def test_each_call_runs_on_real_values_with_an_instance_of_its_own(is_compiled):
    net, a = Net(), mx.nd.array([1, 2, 3])
    net.initialize()
    net.hybridize(is_compiled)
    a.attach_grad()
    calls.clear()
    with mx.autograd.record():
        first, second = net(a, mx.nd.array([1, 1, 2])), net(a, mx.nd.array([5, 6, 7]))
    first.backward()
    assert (first.asnumpy().tolist(), a.grad.asnumpy().tolist()) == ([7, 13, 37], [6, 6, 12])
    second.backward()
    assert a.grad.asnumpy().tolist() == [30, 36, 42]
    assert net(a, a).asnumpy().tolist() == [7, 25, 55]
    assert net.counts.data().asnumpy().tolist() == [3, 2]
    forward, backward = ("forward", True, False, ["write"] * 2, 1), ("backward", ["write", "null"])
    predicting = ("forward", False, False, ["write"] * 2, 1)
    assert [each[:5] for each in calls] == [forward, forward, backward, backward, predicting]
    del first, second
    gc.collect()
    assert calls[0][5]() is None


def test_a_graph_learns_all_from_the_prop_and_its_executor_keeps_one_instance():
    built = mx.sym.Custom(mx.sym.var("x") * 2, op_type="scaled", factors="[3,1e-3]", name="mine")
    symbol = mx.sym.load_json(built.tojson())
    names = symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()
    assert names == (["x", "mine_b"], ["mine_product", "mine_next"], ["mine_counts"])
    assert symbol.infer_shape(x=(3,)) == ([(3,), (3,)], [(3,), (3,)], [(2,)])
    assert symbol.infer_type(x="float64") == ([np.float64] * 2, [np.float64] * 2, [np.float64])
    executor = symbol.simple_bind(mx.cpu(), x=(3,))
    calls.clear()
    for is_train, b in (True, 1), (False, 2), (True, 5):
        product, _ = executor.forward(is_train, x=mx.nd.array([1, 2, 3]), mine_b=mx.nd.array([b] * 3))
        assert product.asnumpy().tolist() == [6 * b, 12 * b, 18 * b]
    executor.backward([mx.nd.array([1, 1, 2]), mx.nd.array([1, 0, 0])])
    assert [x.asnumpy().tolist() for x in executor.grad_arrays] == [[32, 30, 60], [6, 12, 36]]
    assert [(each[1], each[4]) for each in calls[:3]] == [(True, 1), (False, 2), (True, 3)]
    assert executor.aux_arrays[0].asnumpy().tolist() == [3, 3]


def test_a_loss_needs_no_gradient_from_above_and_may_record_inside():
    def forward(self, is_train, req, in_data, out_data, aux):
        self.x = in_data[0].copy()
        self.x.attach_grad()
        with mx.autograd.record():
            self.y = self.x * self.x
        self.assign(out_data[0], req[0], self.y)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.y.backward()
        self.assign(in_grad[0], req[0], self.x.grad)
        self.assign(in_grad[0], "add", out_data[0])

    register("loss", forward, backward, need_top_grad=False)
    x = mx.nd.array([1, 2, 3])
    x.attach_grad("add")
    for _ in range(2):
        with mx.autograd.record():
            y = mx.nd.Custom(x, op_type="loss") * 100
        y.backward()
    assert x.grad.asnumpy().tolist() == [6, 16, 30]
    with mx.autograd.record():
        (gradient,) = mx.autograd.grad(mx.nd.Custom(x, op_type="loss"), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        gradient.backward()


def test_an_operator_without_inputs():
    def forward(self, is_train, req, in_data, out_data, aux):
        out_data[0][:] = np.arange(3)

    described = {"infer_shape": lambda *_: ([], [[3]]), "infer_type": lambda *_: ([], [np.int32])}
    register("ramp", forward, list_arguments=lambda _: [], **described)
    out = mx.nd.Custom(op_type="ramp")
    assert (out.asnumpy().tolist(), out.dtype) == ([0, 1, 2], np.int32)


def test_errors_name_their_cause():
    x, counts = mx.nd.array([1, 2, 3]), mx.nd.zeros(2)
    register("writes", lambda self, in_data, **_: self.assign(in_data[0], "write", 0))
    register("short", None, infer_shape=lambda _, shapes: (shapes, []))
    for arguments, options, message in [
        ([x], {"op_type": "unheard_of"}, "no operator is registered as op_type='unheard_of'"),
        ([x], {"op_type": "writes"}, "forward of 'writes' raised .*read-only"),
        ([x], {"op_type": "short"}, r"must return lists of lengths \[1, 1, 0\]"),
        ([x, x], {"op_type": "scaled", "factors": 1}, "an array for each of"),
        ([x, counts, counts], {"op_type": "scaled", "factors": 1}, r"wants float32\[3\] for b"),
    ]:
        with pytest.raises(mx.MXNetError, match=message):
            mx.nd.Custom(*arguments, **options)
    assert x.asnumpy().tolist() == [1, 2, 3]
    assert {"Activation", "Custom"} <= set(mx.operator.get_all_registered_operators())


def test_features_tell_of_this_library():
    features = mx.runtime.Features()
    assert features is mx.runtime.Features()
    assert list(features.values()) == mx.runtime.feature_list()
    assert [features.is_enabled(name) for name in ("lapack", "MKLDNN", "TVM_OP")] == [True, False, False]
    assert features.is_enabled("CUDA") == (mx.context.num_gpus() > 0)
    with pytest.raises(RuntimeError, match="no feature 'FIRE'"):
        features.is_enabled("FIRE")


def test_the_prop_gives_deferred_parameters_their_shapes():
    class Deferring(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.b = self.params.get("b", shape=(0,), init="ones", allow_deferred_init=True)
            self.counts = self.params.get("counts", shape=(0,), init="zeros", allow_deferred_init=True)

        def hybrid_forward(self, F, a, b, counts):
            return F.Custom(a, b, counts=counts, factors=1, op_type="scaled")[0]

    net = Deferring()
    net.initialize()
    assert net(mx.nd.array([1, 2, 3])).asnumpy().tolist() == [1, 2, 3]
    assert (net.b.shape, net.counts.data().asnumpy().tolist()) == ((3,), [1, 0])
