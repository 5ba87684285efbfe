"""Benchmarks beside PyTorch and JAX. Run them with `make bench`."""
