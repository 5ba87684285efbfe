"""`mxnet.amp`."""
