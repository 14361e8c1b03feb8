import os

import pytest

from vecdsl import target
from vecdsl.errors import TargetError
from vecdsl.target import MACHINES, Machine


def test_the_host_is_described():
    host = target.host()
    assert host.architecture == os.uname().machine
    assert host.vector_bytes in (16, 32, 64)
    assert 1 <= host.cores <= len(os.sched_getaffinity(0))
    assert 4096 <= host.l1_bytes <= host.l2_bytes


def test_cores_follow_affinity_and_not_the_thread_count(fresh_process):
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from vecdsl import target
        print(target.host().cores)
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="7") == "1"


def test_a_container_limits_the_cores_but_keeps_the_name_that_records_have(fresh_process):
    source = """
        from vecdsl import target
        from vecdsl.jit.records.record import kind_of_machine
        target._cpu_quotas = lambda root: [1]
        print(target.host().cores, kind_of_machine(target.host()).partition("threads: ")[2])
    """
    assert fresh_process(source, VECDSL_NUM_THREADS="") == f"1 1 of {len(os.sched_getaffinity(0))}"


@pytest.mark.parametrize("name", MACHINES)
def test_a_host_with_a_named_machines_features_gets_its_vectors(name):
    machine = MACHINES[name]
    found = target._vector_unit(machine.triple, set(machine.enabled_features))
    assert found == (machine.vector_bytes, machine.vector_registers)
    assert machine.has_fma
    assert machine.has_half_conversion
    assert machine.has_masked_memory == (name == "avx512")


def test_plain_sse2():
    machine = Machine("x86_64-unknown-linux-gnu", "x86-64", "+sse2,-fma,-f16c", 16, 16, 1, 1, 1, 1)
    assert target._vector_unit(machine.triple, {"sse2"}) == (16, 16)
    assert not any([machine.has_fma, machine.has_half_conversion, machine.has_masked_memory])


def test_the_environment_chooses_the_machine(monkeypatch):
    monkeypatch.setattr(target, "host", lambda: MACHINES["avx512"])
    monkeypatch.delenv("VECDSL_MACHINE", raising=False)
    assert target.current() is MACHINES["avx512"]
    monkeypatch.setenv("VECDSL_MACHINE", "avx2")
    assert target.current() is MACHINES["avx2"]


@pytest.mark.parametrize(
    "name, cause", [("avx512", "cannot run"), ("neon", "cannot run"), ("z80", "not a known")]
)
def test_an_unusable_machine_is_refused(monkeypatch, name, cause):
    monkeypatch.setattr(target, "host", lambda: MACHINES["avx2"])
    monkeypatch.setenv("VECDSL_MACHINE", name)
    with pytest.raises(TargetError, match=rf"(?s)'{name}'.*{cause}.*choose from: avx2$"):
        target.current()
