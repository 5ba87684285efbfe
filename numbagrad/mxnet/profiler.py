"""`mxnet.profiler`."""
