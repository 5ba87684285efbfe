"""Scatters by maximum and minimum. Their ties, NaNs and bad indices are in ops/test_scatter_extremes.py."""

import numpy as np

from records.kinds import Call

INDICES = [1, -1, 1, 0, 1]


def scatter(name, ufunc):
    def reference(x, values):
        out = x.astype(np.result_type(x, values))
        ufunc.at(out, (slice(None), INDICES), values)
        return out

    def run(xp, x, values):
        return getattr(xp, name)(x, INDICES, values, axis=1)

    return Call(name, [(19, 4), (19, 5)], run, refuses="c", reference=reference)


CALLS = [scatter("scatter_max", np.maximum), scatter("scatter_min", np.minimum)]
