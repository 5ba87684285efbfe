"""What dtypes and devices there are."""

__all__: list[str] = []
