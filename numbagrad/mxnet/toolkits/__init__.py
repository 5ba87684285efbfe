"""What is private in MXNet, and here only because GluonCV, GluonNLP and GluonTS rely on it.

Each member is a view of the layer's own state. A write takes effect or is refused.
"""
