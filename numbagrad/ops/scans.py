"""Running sums and products, and differences."""

__all__: list[str] = []
