"""Every public operator, once, beside NumPy or else PyTorch."""
