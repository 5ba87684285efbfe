"""Rounding, and the parts of floating-point numbers."""

__all__: list[str] = []
