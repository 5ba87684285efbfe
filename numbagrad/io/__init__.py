"""Files of arrays."""

__all__: list[str] = []
