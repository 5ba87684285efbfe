"""Checks of optimizers and of blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.mxnet import autograd, random
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.test_utils.comparing import assert_almost_equal, compare_ndarray_tuple
from numbagrad.mxnet.unsupported import SPARSE
from numbagrad.mxnet.util import use_np
from numbagrad.mxnet.versions import current_version

__all__ = ["check_gluon_hybridize_consistency", "compare_optimizer", "compare_optimizer_noise_seeded"]


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Asserts that one update from the same random weights and gradients ends alike. `shape` may be a list of them."""
    if current_version().has_legacy_optimizers and isinstance(shape, list):
        shape = shape[:ntensors]
    compare_optimizer_noise_seeded(opt1, opt2, shape, dtype, None, w_stype, g_stype, rtol, atol, compare_states)


def compare_optimizer_noise_seeded(
    opt1: Any,
    opt2: Any,
    shapes: Any,
    dtype: Any,
    noise_seed: int | None,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
) -> None:
    """`compare_optimizer`, for those that draw random numbers."""
    if (w_stype, g_stype) != ("default", "default"):
        raise not_supported(SPARSE)
    is_legacy = current_version().has_legacy_optimizers
    is_single = is_legacy and not isinstance(shapes, list)
    pairs = [[random.uniform(shape=each, dtype=dtype) for _ in "wg"] for each in ([shapes] if is_single else shapes)]
    updates = []
    for optimizer in (opt1, opt2):
        weights, gradients = ([x.copy() for x in arrays] for arrays in zip(*pairs, strict=True))
        states = [optimizer.create_state_multi_precision(*pair) for pair in enumerate(weights)]
        updates.append((list(range(len(pairs))), weights, gradients, states))
    (_, weights1, _, states1), (_, weights2, _, states2) = updates
    if compare_states:
        compare_ndarray_tuple(tuple(states1), tuple(states2))
    # 1.9's tests give as the first optimizer a reference that takes one weight at a time.
    for optimizer, lists, takes_lists in zip((opt1, opt2), updates, (not is_legacy, not is_single), strict=True):
        if noise_seed is not None:
            random.seed(noise_seed)
        for arguments in [lists] if takes_lists else zip(*lists, strict=True):
            optimizer.update_multi_precision(*arguments)
    if compare_states:
        compare_ndarray_tuple(tuple(states1), tuple(states2), rtol, atol)
    compare_ndarray_tuple(tuple(weights1), tuple(weights2), rtol, atol)


@use_np
def check_gluon_hybridize_consistency(
    net_builder: Callable[..., Any],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """Asserts that a block gives the same output and input gradients, hybridized or not, and recorded or not."""
    first: dict[Any, Any] = {}
    weights: list[Any] = []
    for is_hybridized in (False, True):
        for is_recorded in (False, True)[: 1 + test_grad]:
            net = net_builder() if current_version().keys_are_paths else net_builder(prefix="net_")
            net.initialize()
            for parameter, values in zip(net.collect_params().values(), weights, strict=bool(first)):
                parameter.set_data(values)
            if is_hybridized:
                net.hybridize()
            for key, found in _outcome(net, [x.copy() for x in data_l], is_recorded).items():
                assert_almost_equal(found, first.setdefault(key, found), rtol, atol, (key, "that of the first run"))
            weights = weights or [parameter.data() for parameter in net.collect_params().values()]
    if numpy_func is not None:
        assert_almost_equal(first["output"], numpy_func(*[x.asnumpy() for x in data_l]), rtol, atol)


def _outcome(net: Any, inputs: Sequence[Any], is_recorded: bool) -> dict[str, Any]:
    if not is_recorded:
        return {"output": net(*inputs).asnumpy()}
    for x in inputs:
        x.attach_grad()
    with autograd.record():
        out = net(*inputs)
    out.backward(out)
    return {"output": out.asnumpy()} | {f"gradient {k}": x.grad.asnumpy() for k, x in enumerate(inputs)}
