"""What training steps are built from."""

from bench.case import Case, normal
from bench.drawing import described


def step(describe, sizes, **settings):
    """`describe(library, random, *sizes)` returns a loss, its parameters and its data. The first size is scaled."""
    first, *others = sizes.values()

    def build(library, random, scale):
        loss, parameters, data = describe(library, random, first * scale, *others)
        return library.step(loss), [[library.parameter(p) for p in parameters], *map(library.array, data)]

    return Case(build, drawn=described(sizes), **settings)


def layer(random, inputs, outputs):
    return [normal(random, inputs, outputs, scale=inputs**-0.5), normal(random, outputs, scale=0.1)]


def filters(random, outputs, inputs, side):
    return normal(random, outputs, inputs, side, side, scale=inputs**-0.5 / side)
