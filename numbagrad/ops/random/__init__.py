"""Random operators, published as `numbagrad.random`."""
