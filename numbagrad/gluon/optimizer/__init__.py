"""Optimizers: rules that update weights from their gradients, a whole step in one compiled call.

Each passes its `**options`, such as `wd` and `lr_scheduler`, on to `Optimizer`. A rate, beta or epsilon of None stands
for the class's `default_rate`, `default_betas` or `default_epsilon`.
"""

from numbagrad.gluon.optimizer.adam import FTML, AdaBelief, Adam, Adamax, AdamW, Nadam
from numbagrad.gluon.optimizer.adaptive import AdaDelta, AdaGrad, Ftrl, GroupAdaGrad, RMSProp
from numbagrad.gluon.optimizer.base import Optimizer, create, register
from numbagrad.gluon.optimizer.layerwise import LAMB, LANS, LARS, LBSGD
from numbagrad.gluon.optimizer.sgd import DCASGD, NAG, SGD, SGLD, Signum

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LANS",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "GroupAdaGrad",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "create",
    "register",
]
