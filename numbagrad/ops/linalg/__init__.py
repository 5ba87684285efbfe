"""Linear algebra, published as `numbagrad.linalg` and at the top level."""
