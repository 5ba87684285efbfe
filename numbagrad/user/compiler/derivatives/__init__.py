"""Forward and reverse mode, as transformations of structured SSA."""
