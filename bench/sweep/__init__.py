"""The public operators, once each, beside NumPy or else PyTorch."""
