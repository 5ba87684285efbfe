"""`mxnet.visualization`."""
