"""The programs in PyTorch."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.in_torch import Stepped
from benchmarks.tuning.sequences import programs
from benchmarks.workload import Function


def _fir(signals: Tensor, taps: Tensor) -> Tensor:
    return functional.conv1d(signals, taps.expand(len(signals), 1, -1), groups=len(signals))


def _returns(step: Function, rewards: Tensor, discounts: Tensor) -> Tensor:
    columns = [rewards[:, -1].contiguous()]
    for t in reversed(range(rewards.shape[1] - 1)):
        columns.append(step(rewards[:, t], discounts[:, t], columns[-1]))
    return torch.stack(columns[::-1], 1)


FORMULAS: dict[str, Function] = {
    "fir": _fir,
    "fir: slices": programs.fir_by_slices,
    "returns": Stepped(_returns, torch.addcmul),
    "viterbi": Stepped(programs.viterbi_in, partial(programs.advanced, torch.amax)),
}
