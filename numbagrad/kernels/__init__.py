"""What is common to all targets: the scalar vocabulary, kernel descriptions and the disk cache."""
