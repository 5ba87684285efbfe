"""Distinct values and membership."""

__all__: list[str] = []
