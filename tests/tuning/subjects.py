"""Kernels to tune, in which the gain is too large for noise to hide, and records made to order."""

import numpy as np

import vecdsl as vd
from vecdsl.jit.records import store
from vecdsl.jit.records.record import Record, case_of
from vecdsl.jit.variants import exact_variant
from vecdsl.tuning.bench import machine_for

# A search of a finite template ends when nothing is left to try, long before this.
AMPLE = 100
X = np.random.default_rng(0).random((64, 256), np.float32)


def lanes(width, stage="out", loop="j"):
    s = vd.Schedule()
    s[stage].vectorize(loop, width)
    return s


def by_columns(stage="out", loops=("j", "i")):
    s = vd.Schedule()
    s[stage].reorder(*loops)
    return s


def only(schedule):
    """A template with no choice."""
    return lambda choose: schedule


def widths(*options):
    return lambda choose: lanes(choose("lanes", options))


@vd.kernel
def waves(x):
    return vd.func(x.shape, lambda i, j: vd.exp(x[i, j]) * vd.tanh(x[i, j]), name="out")


slow_waves = waves.with_schedule(by_columns())


@vd.kernel
def totals(x):
    return vd.func(x.shape[0], lambda i: vd.sum(x.shape[1], lambda k: x[i, k]), name="out")


# Its results tell which schedule ran: a sum in order loses each 1 that it adds to 2**24.
ordered_totals = totals.with_schedule(by_columns(loops=("i", "k")))


def lopsided(rows, columns=64):
    x = np.ones((rows, columns), np.float32)
    x[:, 0] = 2**24
    return x


def used_a_record(sums):
    return bool((np.asarray(sums) > 2**24).all())


def record_for(kernel, *arguments, schedule=None, speedup=2.0, machine=None):
    algorithm, given, own, target = kernel._traced(arguments, {})
    case = case_of(exact_variant(algorithm, given), own, machine or machine_for(target))
    return Record(f"{algorithm.name}()", case, schedule or lanes(8, loop="k"), speedup, 1e-3)


def keep(record):
    store.put(record.case, record)
    return record


def path_of(record):
    return store.directory() / record.case.algorithm / f"{record.case.key}.json"
