"""Array, its operands, and the dispatch of an operator call to a target."""
