"""`mxnet.gluon.model_zoo`."""
