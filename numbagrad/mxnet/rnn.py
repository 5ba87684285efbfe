"""`mxnet.rnn`."""
