"""What operators are declared with. Nothing here is an operator itself."""
