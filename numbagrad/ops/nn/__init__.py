"""Operators for neural networks, published as `numbagrad.nn`."""
