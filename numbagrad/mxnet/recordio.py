"""`mxnet.recordio`."""
