import random
import subprocess

import numpy as np
import pytest

from kernelrig.abi.arguments import KernelArguments
from kernelrig.errors import ArgumentError


def worked_example(**options):
    args = KernelArguments(**options)
    for name in "abcd":
        args.append(name, 0x7F00_0000, "pointer")
    args.append("x", 23, "int32")
    args.append_unbound("y", "float64")
    args.append("z", 16.0, "float32")
    args.append("t", -1, "int8")
    args.append("k", 4096, "uint64")
    return args


def test_each_value_is_aligned_to_its_type():
    args = worked_example()
    args.bind("y", 90.2)
    assert [a.offset for a in args] == [0, 8, 16, 24, 32, 40, 48, 52, 56]
    assert "".join(a.name for a in args) == "abcdxyztk"
    assert args.nbytes == len(bytes(args)) == 64
    assert args["y"].data == bytes(args)[40:48] == np.float64(90.2).tobytes()
    assert bytes(args)[36:40] + bytes(args)[53:56] == bytes(7)


def test_packed_adds_only_the_padding_that_is_asked_for():
    args = worked_example(packed=True)
    args.bind("y", 90.2)
    args.append("aligned", 1, "int8", align=16)
    assert [a.offset for a in args] == [0, 8, 16, 24, 32, 36, 44, 48, 49, 64]
    assert args.nbytes == 65


def test_an_unbound_argument_has_a_place_but_no_bytes():
    args = worked_example()
    assert (args.is_fully_bound, args.nbytes, "y" in args, "w" in args) == (False, 64, True, False)
    for read in (bytes, iter, lambda args: args["y"]):
        with pytest.raises(ArgumentError, match="'y'"):
            read(args)
    args.bind("y", 1)
    assert args.is_fully_bound


def test_str_shows_ranges_and_bytes():
    lines = str(worked_example()).splitlines()
    assert lines[0] == "[0..7] a: 00 00 00 7f 00 00 00 00 (0x7f000000)"
    assert lines[4:7] == [
        "[32..35] x: 17 00 00 00 (23)",
        "[36..39] <padding>",
        "[40..47] y: <unbound>",
    ]
    assert str(worked_example(log=False)).splitlines()[4] == "[32..35] x: 17 00 00 00"


def test_narrow_floats():
    args = KernelArguments()
    args.append("e", 1.5, "float8_e4m3fn")
    args.append("b", 1.5, "bfloat16")
    args.append("h", 1.5, "float16")
    assert bytes(args).hex(" ") == "3c 00 c0 3f 00 3e"


def test_structs_go_where_they_are_told():
    pair = np.dtype([("n", "int32"), ("x", "float32")])
    args = KernelArguments()
    args.append("flag", True, "bool")
    args.append("pair", (1, 2.0), pair, align=16)
    args.append("void", np.void(b"v" * 24), "V24", offset=40)
    args.append_unbound("raw", "V24", align=8)
    args.bind("raw", b"r" * 24)
    assert bytes(args) == (
        b"\1" + bytes(15) + np.array((1, 2.0), pair).tobytes() + bytes(16) + b"v" * 24 + b"r" * 24
    )
    assert "pair: 01 00 00 00 00 00 00 40 ((1, 2.0))" in str(args)


@pytest.mark.parametrize("log", [True, False])
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda args: args.append("x", 1, "int32"), "already an argument named 'x'"),
        (lambda args: args.append_unbound("y", "int32"), "already an argument named 'y'"),
        (lambda args: args.bind("yy", 1), "unknown argument 'yy': did you mean 'y'"),
        (lambda args: args["w"], "unknown argument 'w'"),
        (lambda args: args.bind("x", 1), "'x' is already bound"),
        (lambda args: args.bind("y", "1"), "'y' is float64, got str"),
        (lambda args: args.append("w", 128, "int8"), "'w' is int8, got 128"),
        (lambda args: args.append("w", 1.5, "int32"), "'w' is int32, got float"),
        (lambda args: args.append("w", 1e6, "float16"), "overflows"),
        (lambda args: args.append("w", -1, "pointer"), "'w' is a pointer, got -1"),
        (lambda args: args.append("w", 1, "int33"), "not an element type"),
        (lambda args: args.append("w", bytes(8), "V8"), "needs align= or offset="),
        (lambda args: args.append("w", bytes(7), "V8", align=8), "got 7 bytes for its 8"),
        (lambda args: args.append("w", 1, "int32", align=12), "power of two"),
        (lambda args: args.append("w", 1, "int32", offset=60), "at least 64"),
        (lambda args: args.append("w", 1, "int32", offset=1 << 40), "past the limit"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(misuse, message, log):
    args = worked_example(log=log)
    with pytest.raises(ArgumentError, match=message):
        misuse(args)
    assert str(args) == str(worked_example(log=log))


C_TYPES = {
    "pointer": "void *",
    "bool": "_Bool",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def test_bytes_equal_a_c_compilers_struct(tmp_path):
    rng = random.Random(0)
    expected, statements = [], []
    for _ in range(200):
        packed = rng.random() < 0.25
        args = KernelArguments(packed=packed)
        members, values = [], []
        for index in range(rng.randint(1, 12)):
            dtype = rng.choice(list(C_TYPES))
            value = rng.randint(0, 1) if dtype == "bool" else rng.randint(1, 127)
            align = rng.choice([None] * 6 + [16, 64])
            args.append(f"m{index}", value, dtype, align=align)
            attribute = f"__attribute__((aligned({align})))" if align else ""
            members.append(f"{C_TYPES[dtype]} m{index} {attribute};")
            values.append(f"({C_TYPES[dtype]}){value}")
        expected.append(bytes(args).hex())
        statements.append(
            f"{{ static struct {'__attribute__((packed))' * packed} {{ {''.join(members)} "
            f"char end; }} s = {{ {', '.join(values)} }}; dump(&s, &s.end); }}"
        )
    program = f"""
        #include <stdint.h>
        #include <stdio.h>
        void dump(void *start, void *end) {{
            for (unsigned char *byte = start; byte != end; byte++) printf("%02x", *byte);
            puts("");
        }}
        int main(void) {{ {"".join(statements)} }}
    """
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "dump"], input=program.encode(), check=True)
    assert subprocess.check_output([tmp_path / "dump"], text=True).split() == expected
