"""Resizing of images and signals."""

__all__: list[str] = []
