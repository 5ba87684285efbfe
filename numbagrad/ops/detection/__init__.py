"""The kernels of object detection: what is sequential, or has a size that depends on a box. MXNet's layer uses them."""
