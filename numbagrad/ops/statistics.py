"""Statistics composed from reductions and sorting."""

__all__: list[str] = []
