import subprocess
import sys
from types import SimpleNamespace

import pytest

from kernelrig.backends import nvml


@pytest.mark.parametrize(
    ("bits", "processes", "expected"),
    [
        (0x01, 1, ()),
        (0x44, 1, ("the clocks are throttled: heat, power cap",)),
        (0x00, 3, ("other processes are on the card: 2",)),
    ],
)
def test_throttling_and_company_are_flagged(monkeypatch, bits, processes, expected):
    library = SimpleNamespace(
        NVMLError=LookupError,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda card: bits,
        nvmlDeviceGetComputeRunningProcesses=lambda card: [None] * processes,
    )
    monkeypatch.setattr(nvml, "_card", lambda bus: (library, None))
    assert nvml.disturbances("") == expected


def test_a_real_second_process_is_seen(cuda):
    pytest.importorskip("pynvml")
    code = (
        f"import kernelrig as kr; x = kr.device('{cuda.id}').zeros(1); print(flush=True); input()"
    )
    cuda.synchronize()
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        seen = cuda._backend.disturbances()
        other.communicate(b"\n")
    assert any("other processes" in each for each in seen)
