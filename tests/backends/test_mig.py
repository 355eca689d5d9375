import ctypes
from types import SimpleNamespace

from kernelrig.backends import cuda


def test_mig_slices_of_one_card_are_different_hardware(monkeypatch):
    def uuid_of(buffer, device):
        ctypes.memset(buffer, device, 16)

    monkeypatch.setattr(cuda, "_query", lambda *_: b"0000:3B:00.0\0\0")
    monkeypatch.setattr(cuda, "_library", lambda: SimpleNamespace(cuDeviceGetUuid_v2=uuid_of))
    assert cuda._uid(1, "NVIDIA H100 80GB HBM3") == "0000:3B:00.0"
    assert [cuda._uid(device, "NVIDIA A100-SXM4-40GB MIG 1g.5gb") for device in (1, 2)] == [
        f"0000:3B:00.0+{byte * 16}" for byte in ("01", "02")
    ]
