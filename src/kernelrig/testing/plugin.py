"""The pytest plugin: a test that asks for `device` runs once on every device present."""

import pytest

from kernelrig import backends
from kernelrig.errors import DeviceError
from kernelrig.memory import device as devices
from kernelrig.memory.device import Device

# `device` is a common name. Going through this one leaves alone any test that has its own.
_PARAMETER = "kernelrig_device_id"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernelrig").addoption(
        "--kernelrig-device",
        action="append",
        metavar="ID",
        help="limit the `device` fixture to this device, such as cuda:0; may repeat",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _PARAMETER in metafunc.fixturenames:
        wanted = metafunc.config.getoption("--kernelrig-device")
        found = map(backends.find, wanted) if wanted else backends.present()
        metafunc.parametrize(_PARAMETER, [info.id for info in found] or [None], scope="session")


@pytest.fixture(scope="session")
def device(kernelrig_device_id: str | None) -> Device:
    """Each kernelrig device in turn. With none, the test is skipped, saying what to install."""
    try:
        return devices.device(kernelrig_device_id)
    except DeviceError as error:
        pytest.skip(str(error))
