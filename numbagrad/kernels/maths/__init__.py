"""The polynomials and special functions behind the scalar vocabulary."""
