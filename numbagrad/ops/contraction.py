"""Sums of products, all lowered to matmul."""

__all__: list[str] = []
