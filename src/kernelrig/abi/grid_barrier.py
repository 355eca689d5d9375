"""How compiled code shows that it uses the barrier of a cooperative launch."""

import re

import numpy as np

AMD_PARAMETER = "hidden_multigrid_sync_arg"

_FORMS_WITH_A_CONSTANT = (3, 5)  # in bits 9 to 11 of an instruction
_BANK_AND_BELOW = (1 << 59) - 1  # the bank is in bits 54 to 58, and the offset just under it


def is_read_by(code: bytes, sm: int) -> bool:
    """Whether machine code reads both halves of the address of a cooperative launch's barrier.

    No attribute says so. The driver puts that address (PTX's `%envreg1` and `%envreg2`) in
    constant bank 0, and the first half of a 16-byte instruction holds its constant operand.
    """
    offset, shift = (0x8C, 38) if sm < 90 else (0x44, 38) if sm < 100 else (0x254, 37)
    words = np.frombuffer(code, "<u8", count=len(code) // 16 * 2)[::2]
    words = words[np.isin(words >> 9 & 7, _FORMS_WITH_A_CONSTANT)]
    operands = (words & _BANK_AND_BELOW) >> shift
    return offset in operands and offset + 4 in operands


def may_be_in(code: bytes, arch: str) -> bool:
    """False if no kernel of a cubin or AMD code object uses it. This spares parsing the file.

    A cubin can be scanned whole, as its code sections start at multiples of 16 bytes.
    """
    if sm := re.match(r"sm_(\d+)", arch):
        return is_read_by(code, int(sm[1]))
    return AMD_PARAMETER.encode() in code
