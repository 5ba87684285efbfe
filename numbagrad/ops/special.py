"""Error and gamma functions."""

__all__: list[str] = []
