"""Runs a program with the real MXNet 1.9.1, whose Python `make test-peers` names in MXNET_PYTHON."""

import os
import subprocess
import textwrap

import pytest


def in_real_mxnet(source, *arguments):
    if "MXNET_PYTHON" not in os.environ:
        pytest.skip("MXNET_PYTHON names no Python with MXNet 1.9.1")
    program = "import sys, numpy, mxnet as mx\n" + textwrap.dedent(source)
    done = subprocess.run([os.environ["MXNET_PYTHON"], "-c", program, *arguments], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
