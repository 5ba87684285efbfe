"""`mxnet.mod`: training and running symbols."""

from numbagrad.mxnet.module import executor_group
from numbagrad.mxnet.module.base_module import BaseModule
from numbagrad.mxnet.module.bucketing_module import BucketingModule
from numbagrad.mxnet.module.module import Module
from numbagrad.mxnet.module.python_module import PythonLossModule, PythonModule
from numbagrad.mxnet.module.sequential_module import SequentialModule

__all__ = ["BaseModule", "BucketingModule", "Module", "PythonLossModule", "PythonModule", "SequentialModule"]
