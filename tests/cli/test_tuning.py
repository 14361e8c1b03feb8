"""`vecdsl tune` in a terminal, with Ctrl-C, and on a cluster."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

from distributed import LocalCluster

import vecdsl as vd
from tuning.isolation import eventually, has_ended, sandboxes
from tuning.subjects import X, slow_waves
from vecdsl.cli.main import main

TESTS = Path(__file__).parents[1]
WAVES = [f"{TESTS / 'tuning' / 'subjects.py'}:slow_waves", "64x256:float32", "--workers", "1"]


def schedule_in(code):
    names = {"vd": vd}
    exec(code, names)
    return names["s"]


def test_ctrl_c_keeps_the_best_so_far_and_a_cluster_resumes(capsys, monkeypatch, tmp_path):
    def bar_shows_a_gain():
        if select.select([terminal], [], [], 0.1)[0]:
            shown.append(os.read(terminal, 4096).decode(errors="replace"))
        return re.search(r"trials?, best (?!1\.00)[\d.]+x", "".join(shown))

    (terminal, theirs), shown = pty.openpty(), []
    termios.tcsetwinsize(theirs, (24, 120))
    with subprocess.Popen(
        [sys.executable, "-m", "vecdsl", "tune", *WAVES, "--seconds", "600"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
        start_new_session=True,
        # A shell has its background jobs ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            eventually(bar_shows_a_gain)
            children = sandboxes(process.pid)
            os.killpg(process.pid, signal.SIGINT)
            printed = process.communicate(timeout=120)[0]
        finally:
            process.kill()
            os.close(terminal)
            os.close(theirs)
    assert process.returncode == 130
    assert re.match(r"# 'waves': [\d.]+ times as fast, .* and an interrupt\n", printed)
    assert children
    assert all(map(has_ended, children))
    assert slow_waves.lower(X).record.schedule == schedule_in(printed)

    # With no time for a trial, only the record can beat the baseline.
    options = {"processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    monkeypatch.setattr(sys, "path", list(sys.path))
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", **options) as cluster:
        assert main(["tune", *WAVES, "--seconds", "0.01", "--dask", cluster.scheduler_address]) == 0
    assert schedule_in(capsys.readouterr().out) == schedule_in(printed)
