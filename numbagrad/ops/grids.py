"""Evenly spaced numbers and coordinate grids."""

__all__: list[str] = []
