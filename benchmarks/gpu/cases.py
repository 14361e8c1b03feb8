"""What is measured, by whom and where."""

from typing import NamedTuple

import numpy as np

import vecdsl as vd
from benchmarks.runner import Runner
from benchmarks.workload import Scale, Work, Workload
from benchmarks.workloads import WORKLOADS

OURS, OURS_ON_TENSORS = "vecdsl", "vecdsl on tensors"
EAGER, COMPILED, JAX = PEERS = "torch", "torch.compile", "jax"

# So little work that only the host's time shows.
LAUNCH = Workload(
    vd.kernel(lambda a, b: a + b),
    np.add,
    shapes={scale: [(1024,)] * 2 for scale in ("small", "cpu", "gpu")},
    cost=lambda a, _: Work(4 * 3 * a[0], a[0]),
)
CASES = {"launch": LAUNCH, **WORKLOADS}


class Setting(NamedTuple):
    """vecdsl's target, the peers' device and the workloads' scale."""

    target: str
    device: str
    scale: Scale


ON_CARD = Setting("cuda", "cuda", "gpu")
REHEARSAL = Setting("cuda-emulator", "cpu", "small")


def runner(case: str, contender: str, setting: Setting) -> Runner:
    """Only the contender's own library is imported."""
    if contender == OURS:
        return ours(case, setting)
    if contender == OURS_ON_TENSORS:
        return ours(case, setting)._replace(upload=runner(case, EAGER, setting).upload)
    if contender == JAX:
        from benchmarks.peers import in_jax

        return in_jax.runner(in_jax.FORMULAS[case], setting.device)
    from benchmarks.peers import in_torch

    return in_torch.runner(in_torch.FORMULAS[case], setting.device, compiled=contender == COMPILED)


def ours(case: str, setting: Setting) -> Runner:
    vd.release_device_memory()
    # A copy to the host follows all of vecdsl's earlier work.
    marker = vd.to_device(np.zeros(1), setting.target)
    return Runner(
        CASES[case].kernel.on(setting.target),
        upload=lambda array: vd.to_device(array, setting.target),
        download=np.asarray,
        wait=lambda _: marker.numpy(),
    )
