import weakref

import numpy as np
import pytest

import vecdsl as vd
from device_kernels import OUTPUTS, SOURCE, adding_code
from vecdsl.lower.llvm.abi import Status
from vecdsl.runtime.emulator import emulator
from vecdsl.runtime.views import View


class Watched:
    """The emulator, with a record of the memory that is in use."""

    def __init__(self):
        self.device, self.live = emulator(), weakref.WeakSet()

    def __getattr__(self, name):
        return getattr(self.device, name)

    def allocate(self, size):
        self.live.add(memory := self.device.allocate(size))
        return memory


def operands(code, values, k):
    inputs = [View.uploaded(code.device, np.int64(values)), k]
    return inputs, [View.empty(code.device, each) for each in code.results(inputs, OUTPUTS)]


def test_host_code_launches_and_reads_back():
    code = adding_code(device := Watched())
    inputs, outputs = operands(code, [1, 2, 3], 2**40)
    assert code.run(inputs, outputs) == Status.OK
    assert outputs[0].downloaded().tolist() == [2**40 + 1, 2**40 + 2, 2**40 + 3]
    assert code.run([inputs[0], -4], outputs) == Status.FIRST_FAILURE
    assert len(device.live) == 2


def test_a_fault_reaches_the_caller_and_frees_the_temporaries():
    code = adding_code(device := Watched(), SOURCE.replace("x[blockIdx.x]", "x[blockIdx.x + 1]"))
    inputs, outputs = operands(code, [1, 2, 3], 0)
    with pytest.raises(vd.TargetError, match="add"):
        code.run(inputs, outputs)
    assert len(device.live) == 2


@pytest.mark.parametrize("operation", ["allocate", "download"])
def test_an_interrupt_is_not_swallowed(operation):
    def interrupt(*_):
        raise KeyboardInterrupt

    code = adding_code(device := Watched())
    inputs, outputs = operands(code, [1], 0)
    setattr(device, operation, interrupt)
    with pytest.raises(KeyboardInterrupt):
        code.run(inputs, outputs)
    assert len(device.live) == 2
