"""Linear maps, dropout and look-ups."""

__all__: list[str] = []
