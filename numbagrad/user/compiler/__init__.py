"""Reads a user's function through Numba, differentiates it, and compiles the result."""
