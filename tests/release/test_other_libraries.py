"""Values and gradients against PyTorch, and other packages running on our arrays."""

import numpy as np
import pytest
from support import assert_same, generator, run_python, sample

import numbagrad as ng

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: xp.tanh(a @ b.mT).mean(0),
        lambda xp, a, b: xp.log(a) / xp.sqrt(b) - xp.exp(a * xp.conj(b)),
        lambda xp, a, b: abs(a) * b**a,
        lambda xp, a, b: a[[0, 0, 2]].sum(1) * b[1, 1:],
    ],
)
def test_values_and_gradients(function, dtype):
    import torch

    data = [sample(generator(k), (3, 4), dtype, (0.25, 2.5)) for k in range(2)]
    tensors = [torch.tensor(x, requires_grad=True) for x in data]
    want = function(torch, *tensors)
    out_grad = sample(generator("head"), want.shape, dtype)
    out, pullback = ng.vjp(lambda a, b: function(ng, a, b), *data)
    for got, theirs in zip(
        [out, *pullback(out_grad)], [want, *torch.autograd.grad(want, tensors, torch.tensor(out_grad))], strict=True
    ):
        assert_same(got, theirs.detach().resolve_conj().numpy(), ulps=64, scale=1)


def test_dlpack_with_torch():
    import torch

    x, tensor = ng.arange(6.0).reshape(2, 3), torch.arange(4)
    assert np.shares_memory(torch.from_dlpack(x).numpy(), np.asarray(x))
    assert np.shares_memory(np.asarray(ng.from_dlpack(tensor)), tensor.numpy())
    narrow = torch.tensor([1.5, -2], dtype=torch.bfloat16)
    assert torch.from_dlpack(ng.from_dlpack(narrow)).data_ptr() == narrow.data_ptr()
    assert torch.equal(torch.from_dlpack(ng.from_dlpack(narrow) * 2), narrow * 2)


def test_dlpack_with_jax():
    import jax.numpy as jnp

    ours, theirs = ng.arange(64.0).astype("bfloat16"), jnp.arange(64.0)
    assert jnp.from_dlpack(ours).unsafe_buffer_pointer() == np.asarray(ours).ctypes.data
    assert np.asarray(ng.from_dlpack(theirs)).ctypes.data == theirs.unsafe_buffer_pointer()


def test_einops():
    from einops import array_api as einops

    data = sample(generator("einops"), (2, 6, 4))
    for run in (
        lambda x: einops.rearrange(x, "b (h p) w -> b h (p w)", p=2),
        lambda x: einops.reduce(x, "b (h p) w -> b h", "max", p=3),
        lambda x: einops.repeat(x, "b h w -> b (h r) w", r=2),
        lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * w"), "b * w")[1],
    ):
        assert_same(run(ng.asarray(data)), run(data), ulps=0)


def test_a_scikit_learn_estimator():
    source = """
        import numpy as np
        import sklearn
        from sklearn.datasets import load_wine
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        import numbagrad as ng

        x, y = load_wine(return_X_y=True)
        want = LinearDiscriminantAnalysis().fit(x, y).predict_proba(x)
        with sklearn.config_context(array_api_dispatch=True):
            got = LinearDiscriminantAnalysis().fit(ng.asarray(x), ng.asarray(y)).predict_proba(ng.asarray(x))
        print(type(got).__name__, np.allclose(got.asnumpy(), want, atol=1e-8))
    """
    assert run_python(source, SCIPY_ARRAY_API=1) == "Array True"


@pytest.mark.peers
@pytest.mark.parametrize(
    "draw",
    [
        "plot(x, y)",
        "bar(x, y, yerr=y * 0.1)",
        "barh(x, y)",
        "scatter(x, y, c=y, s=y * 10)",
        "hist(y, 3)",
        "hist2d(x, y, 2)",
        "errorbar(x, y, y * 0.1)",
        "fill_between(x, y, where=y > 1)",
        "stackplot(x, y, y)",
        "stem(x, y)",
        "step(x, y)",
        "pie(y)",
        "boxplot(z)",
        "violinplot(z)",
        "imshow(z)",
        "pcolormesh(x, x, z)",
        "contourf(x, x, z)",
        "quiver(x, x, z, z)",
        "loglog(x + 1, y)",
        "hexbin(x, y, gridsize=3)",
    ],
)
def test_matplotlib_draws_what_it_draws_for_numpy(draw):
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    def pixels(convert):
        x, y = np.arange(5.0), np.array([1.0, 2.5, 0.5, 4, 3])
        canvas = FigureCanvasAgg(figure := Figure((3, 2), 50))
        eval(
            f"axes.{draw}", {"axes": figure.subplots(), "x": convert(x), "y": convert(y), "z": convert(np.outer(y, x))}
        )
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    np.testing.assert_array_equal(pixels(ng.array), pixels(np.array))
