"""The PTX reader, held to what NVIDIA's assembler makes of the same text."""

import random
import subprocess

import nvcc_outputs
import pytest

from kernelrig.abi import ptx
from kernelrig.abi.objects import read_objects
from kernelrig.errors import FormatError

HEAD = "// by hand\n.version 8.0\n.target sm_80\n.address_size 64\n"


def declaration(rng, name):
    return rng.choice(
        [
            f".param .{rng.choice(['u8', 's16', 'f32', 'b64', 'f64'])} {name}",
            f".param .u64 .ptr .global .align {rng.choice([1, 16])} {name}",
            f".param .align {rng.choice([1, 2, 4, 8, 16])} .b8 {name}[{rng.randint(1, 40)}]",
            f".param /* a, b) */ .b32 {name}[{rng.randint(1, 5)}]",
        ]
    )


def test_parameters_lie_where_the_assembler_puts_them(tmp_path):
    rng, text = random.Random(0), HEAD
    for index in range(60):
        params = ",\n".join(declaration(rng, f"p{i}") for i in range(rng.randrange(8)))
        bounds = rng.choice(["", ".maxntid 64, 2, 1", ".reqntid 96"])
        text += f".visible .entry k{index}({params})\n{bounds}\n{{ ret; }}\n"
    (tmp_path / "k.ptx").write_text(text)
    command = [nvcc_outputs.require("ptxas"), "-arch=sm_80", "k.ptx", "-o", "k.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    read, assembled = (
        {k.name: (k.params, k.max_threads) for k in read_objects(path.read_bytes())[0].kernels}
        for path in (tmp_path / "k.ptx", tmp_path / "k.cubin")
    )
    assert len(read) == 60
    assert read == assembled


@pytest.mark.parametrize(
    "saved",
    [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\0"],
    ids=["plain", "windows"],
)
def test_what_nvcc_writes(saved):
    (found,) = read_objects(saved(nvcc_outputs.ptx()))
    mixed, twice = found.kernels
    assert (found.arch, mixed.max_threads, twice.max_threads) == ("compute_80", 128, None)
    assert [(p.offset, p.size) for p in mixed.params] == [(0, 8), (8, 16), (24, 1), (32, 16)]


@pytest.mark.parametrize(
    "text",
    ["// .version 8.0\n__global__ void k() {}", "/* .version 8.0", "/" * 10**6, ""],
    ids=["comment", "open comment", "slashes", "empty"],
)
def test_other_text_is_not_ptx(text):
    assert not ptx.is_ptx(text.encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".version 8.0\n", "no line like `.target"),
        (HEAD + ".entry k() { ret;", "braces"),
        (HEAD + ".entry k(.param .u32 a,", "in the kernel 'k'"),
        (HEAD + ".entry k(.param .texref t) {}", "cannot read the parameter '.param .texref t'"),
        (HEAD + ".entry k(" * 10**5, "in the kernel 'k'"),
    ],
    ids=["target", "body", "head", "type", "repeated"],
)
def test_what_is_refused(text, message):
    with pytest.raises(FormatError, match=message):
        read_objects(text.encode())


def test_damaged_copies_are_read_or_refused():
    data, rng, refused = nvcc_outputs.ptx(), random.Random(0), 0
    for _ in range(1000):
        at = rng.randrange(len(data))
        patch = rng.choice([b"", b"(", b",", b"[", b"/*", b'"', b"0", b"9" * 5000, b"\xff"])
        try:
            read_objects(data[:at] + patch + data[at + rng.randrange(20) :])
        except FormatError:
            refused += 1
    assert refused > 50
