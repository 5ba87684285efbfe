"""`mxnet.monitor`."""
