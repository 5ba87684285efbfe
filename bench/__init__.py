"""Benchmarks beside PyTorch, JAX, ONNX Runtime and NumPy. Run them with `make bench`."""
