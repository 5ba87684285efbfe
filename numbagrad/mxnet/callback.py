"""`mxnet.callback`."""
