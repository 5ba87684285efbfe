"""`mxnet.runtime`."""
