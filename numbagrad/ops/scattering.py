"""Indexing along an axis, and adding at indices."""

__all__: list[str] = []
