"""Copies that repeat, shift, pad or mask an array."""

__all__: list[str] = []
