"""Run kernels on the emulator, or on a card if VECDSL_TEST_TARGET is "cuda"."""

import os
from unittest import mock

import numpy as np
import pytest

import vecdsl as vd
from vecdsl.target import GPUS

TARGET = os.environ.get("VECDSL_TEST_TARGET", "cuda-emulator")
ON_CARD = TARGET == "cuda"

needs_card = pytest.mark.skipif(not ON_CARD, reason="needs a GPU, and VECDSL_TEST_TARGET=cuda")


def lowered(kernel, *args, architecture="sm_90", **constants):
    with mock.patch.dict(os.environ, VECDSL_GPU=architecture):
        return kernel.on("cuda").lower(*args, **constants)


def assert_compiles(kernel, *args, **constants):
    """The emulator's compiler takes some text that NVIDIA's does not."""
    for architecture in GPUS:
        resources = lowered(kernel, *args, architecture=architecture, **constants).resources
        assert resources, "nothing would be launched"


def run(kernel, *args, **constants):
    assert_compiles(kernel, *args, **constants)
    return kernel.on(TARGET)(*args, **constants)


def check(kernel, *args, against=None, rtol=None, atol=None, **constants):
    """`vd.check` on the target, of a kernel that NVRTC must also take."""
    assert_compiles(kernel, *args, **constants)
    vd.check(kernel.on(TARGET), *args, against=against, rtol=rtol, atol=atol, **constants)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(*shape, low=-4, high=5, dtype=np.float32):
    """Their sums are exact in any order, and they tie often."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)
