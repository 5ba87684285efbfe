"""`mxnet.gluon.data`."""

from numbagrad.mxnet.gluon.data import batchify, dataloader, dataset, sampler, vision
from numbagrad.mxnet.gluon.data.dataloader import DataLoader
from numbagrad.mxnet.gluon.data.dataset import *
from numbagrad.mxnet.gluon.data.sampler import *
