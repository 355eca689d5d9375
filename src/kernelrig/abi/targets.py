"""Which compiled architectures run on which devices."""

import re
from typing import Literal

from kernelrig.errors import ArgumentError

MAX_THREADS = 1024  # of a block, on every NVIDIA and AMD GPU

_CUDA = re.compile(r"sm_(?P<major>[0-9]{1,2})(?P<minor>[0-9])(?P<suffix>[af]?)")
_AMD = re.compile(
    r"(?P<processor>gfx[0-9]{1,2}(?:[0-9][0-9a-f]|(?:-[0-9])?-generic))"
    r"(?P<features>(?::[a-z]+[+-])*)"
)
_JETSONS = {"72", "87", "101"}  # those whose major version other GPUs have too
_GENERIC_MEMBERS = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9(4[012]|50)",
    "gfx10-1-generic": "gfx101[0-3]",
    "gfx10-3-generic": "gfx103[0-6]",
    "gfx11-generic": "gfx11[05][0-3]",
    "gfx12-generic": "gfx120[01]",
}
_MAX_SHARED_KIB = {  # of one block
    "sm_75|gfx(90.|94.|10..|11..|120.)": 64,
    "sm_(86|89|12[01])[af]?": 99,
    "gfx950": 160,
    "sm_8[07]": 163,
    "sm_(90|10[03]|110)[af]?": 227,
}


def backend_of(arch: str) -> Literal["cuda", "hip"]:
    """The back end that compiles for `arch`. This checks its form, not that the GPU exists."""
    if _CUDA.fullmatch(arch):
        return "cuda"
    if _AMD.fullmatch(arch):
        return "hip"
    raise ArgumentError(
        f"expected an architecture such as 'sm_90a', 'gfx942' or 'gfx90a:xnack-', got {arch!r}"
    )


def runs_on(code_arch: str, device_arch: str) -> bool:
    """Whether a binary compiled for `code_arch` can be loaded on a device of `device_arch`.

    A cubin, family-specific or plain, runs on later minor versions too; one for `sm_90a` does
    not, and a Jetson shares no code with other GPUs. An AMD device must report each feature that
    the code fixes. Other names must be equal.
    """
    if (code := _CUDA.fullmatch(code_arch)) and (device := _CUDA.fullmatch(device_arch)):
        if code["major"] != device["major"]:
            return False
        numbers = {each["major"] + each["minor"] for each in (code, device)}
        if code["suffix"] == "a" or numbers & _JETSONS:
            return code["minor"] == device["minor"]
        return code["minor"] <= device["minor"]
    if (code := _AMD.fullmatch(code_arch)) and (device := _AMD.fullmatch(device_arch)):
        processor = code["processor"]
        members = f"{processor}|{_GENERIC_MEMBERS.get(processor, processor)}"
        is_member = re.fullmatch(members, device["processor"]) is not None
        return is_member and _features(code) <= _features(device)
    return code_arch == device_arch


def most_specific(arch: str) -> str:
    """The target with all of a device's instructions: from Hopper on, that is its `a` target."""
    cuda = _CUDA.fullmatch(arch)
    return f"{arch}a" if cuda and int(cuda["major"]) >= 9 and not cuda["suffix"] else arch


def assembles_for(ptx_arch: str, device_arch: str) -> bool:
    """Whether PTX for `ptx_arch`, such as "compute_80", can become code for this device.

    Plain PTX suits every later device. With a suffix it has the same reach as a cubin.
    """
    real_arch = ptx_arch.replace("compute_", "sm_")
    code, device = _CUDA.fullmatch(real_arch), _CUDA.fullmatch(device_arch)
    if real_arch == ptx_arch or not code or not device:
        return False
    if code["suffix"]:
        return runs_on(real_arch, device_arch)
    return specificity(real_arch) <= specificity(device_arch)


def max_shared_nbytes(arch: str) -> int | None:
    """The most shared memory that a block can have, for where no device can be asked."""
    processor = arch.partition(":")[0]
    fitting = (kib for names, kib in _MAX_SHARED_KIB.items() if re.fullmatch(names, processor))
    return next((kib * 1024 for kib in fitting), None)


def specificity(arch: str) -> tuple[int, int]:
    """A sort key: of the binaries that run on a device, the greatest fits it most closely."""
    if cuda := _CUDA.fullmatch(arch.replace("compute_", "sm_")):
        return int(cuda["major"] + cuda["minor"]), ("", "f", "a").index(cuda["suffix"])
    if amd := _AMD.fullmatch(arch):
        return int(not amd["processor"].endswith("-generic")), len(_features(amd))
    return 0, 0


def _features(target: re.Match[str]) -> set[str]:
    return set(target["features"].split(":")[1:])
