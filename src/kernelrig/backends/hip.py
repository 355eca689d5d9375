"""AMD GPUs."""

from kernelrig.backends.protocol import DeviceInfo


def describe() -> list[DeviceInfo]:
    return []
