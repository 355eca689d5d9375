"""Several devices: on this machine, and on a Dask cluster of this machine's processes."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading

import psutil
import pytest
from tune.runs import OPS, command, copy_of_ops, edit, fresh_imports, is_gone, started, wait_until

import kernelrig as kr
from kernelrig import tune
from kernelrig.tune.rounds import context
from kernelrig.tune.workers import dask
from kernelrig.tune.workers.hardware_lock import hardware_lock

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:nothing uses the tunable UNUSED "),
]

LOOPBACK = "127.0.0.1"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="module")
def two_models():
    devices = list({device.info.model: device for device in kr.devices()}.values())
    return devices[:2] if len(devices) > 1 else pytest.skip("needs two models of device")


@pytest.fixture
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def workers_for(client, devices, folder):
    words = ["-m", "distributed.cli.dask_worker", client.scheduler.address, "--host", LOOPBACK]
    words += ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0", "--no-nanny"]
    words += ["--nthreads", 2, "--local-directory", folder]
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                started(*words, env=os.environ | {"KERNELRIG_DEVICE": device.id}, **QUIET)
            )
            for device in devices
        ]
        client.wait_for_workers(len(devices), timeout=120)
        yield [psutil.Process(process.pid) for process in processes]


def test_a_cluster_needs_no_shared_files_and_outlasts_a_worker(client, best, tmp_path):
    folder = copy_of_ops(tmp_path)
    edit(folder / "multiply.h", "ID < n", "ID < n && BLOCK")  # a binary for each configuration
    edit(
        folder / "triple.py",
        'source="multiply.h", BLOCK=[32, 64]',
        'lambda n, BLOCK: (n < 100) == (BLOCK < 60), source="multiply.h", BLOCK=range(8, 73, 8)',
    )
    with fresh_imports():
        op, orphans = kr.load_op(folder / "triple.py"), []

    def strike(event):
        if event.done == 1 and event.index == 0:
            shutil.rmtree(folder)
            orphans.extend(victim.children())
            victim.kill()

    with workers_for(client, [best, best], tmp_path) as (victim, survivor):
        address, shapes = client.scheduler.address, [{"n": 64}, {"n": 128}]
        results = tune.tune(op, shapes, plan="multiplying", scheduler=address, progress=strike)
        assert [problem.tally for problem in results.problems] == ["7 ok", "2 ok"]
        assert all(problem.best.finalist for problem in results.problems)
        assert orphans
        wait_until(lambda: all(map(is_gone, [*orphans, *survivor.children()])), seconds=20)


def assert_apart(problems, devices):
    assert sorted(p.device.model for p in problems) == sorted(d.info.model for d in devices)
    assert [problem.tally for problem in problems] == ["2 ok", "2 ok"]
    first, second = ({c.binaries for c in problem.candidates} for problem in problems)
    assert first.isdisjoint(second)


def test_models_on_a_cluster_never_mix_and_losing_all_is_an_error(client, two_models, tmp_path):
    op, how = kr.load_op(OPS / "faults.py"), {"plan": "sound", "config": {"BLOCK": 32}}
    with workers_for(client, two_models, tmp_path) as workers:
        results = tune.tune(op, {"n": 64}, scheduler=client.scheduler.address, **how)
        assert_apart(results.problems, two_models)

        def strike(event):
            for worker in workers:
                worker.kill()

        with pytest.raises(kr.DeviceError, match="worker is gone"):
            tune.tune(op, {"n": 64}, scheduler=client.scheduler.address, progress=strike, **how)


def test_a_lost_scheduler_is_one_line_of_error(client, best, tmp_path):
    words = ["tune", OPS / "triple.py", *(f"--shape=n={n}" for n in range(64, 164))]
    with (
        workers_for(client, [best], tmp_path),
        started("-m", "kernelrig", *words, "--scheduler", client.scheduler.address) as run,
    ):
        assert run.stderr.readline().startswith("[1/100]")
        client.shutdown()
        said = [line for line in run.stderr if not line.startswith("[")]
        assert run.wait() == 2
    assert len(said) == 1
    assert said[0].endswith("the same command resumes the run\n")


def test_a_cluster_that_waits_for_another_run_says_so_and_obeys_its_budget(
    client, best, tmp_path, monkeypatch
):
    for name in ("_ALIVE_CHECK_S", "_LOCK_NOTICE_S", "_LOCK_PATIENCE_S"):
        monkeypatch.setattr(context, name, 0.1)
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "cache"))
    words = ["tune", OPS / "triple.py", "--shape=n=64", "--budget=1"]
    with workers_for(client, [best], tmp_path) as (worker,):
        with hardware_lock(best.info.uid, threading.Event(), exclusive=True):
            done = command(*words, "--scheduler", client.scheduler.address)
            wait_until(lambda: all(map(is_gone, worker.children())), seconds=20)
        assert command(*words, "--scheduler", client.scheduler.address).status == 0
    assert done.status == 1
    assert done.stderr.count(f"waiting for {best.id}: another run holds {tmp_path}") == 1
    assert "not finished within the budget: another run holds" in done.stdout


def test_models_on_this_machine_never_mix(two_models):
    op, how = kr.load_op(OPS / "faults.py"), {"plan": "sound", "config": {"BLOCK": 32}}
    assert_apart(tune.check(op, {"n": 64}, device=two_models, **how).problems, two_models)


def test_a_scheduler_that_does_not_answer(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(dask, "_CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{deaf.getsockname()[1]}"
        done = command("tune", OPS / "triple.py", "--shape=n=64", "--scheduler", address)
    assert done.status == 2
    assert f"cannot reach a Dask scheduler at {address}" in done.stderr
