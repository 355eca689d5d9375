"""The command in places that are not like a developer's machine."""

import os
import signal
import subprocess
import sys

import compiling
import pytest
import toolchains
from tune.runs import command, copy_of_ops, edit

import kernelrig as kr

LATIN_1 = os.fsdecode(b"caf\xe9")
INTERRUPT_AT_IMPORT = """
import signal, sys
sys.addaudithook(lambda event, args: event == "import" and args[0] == {!r}
                 and signal.raise_signal(signal.SIGINT))
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def test_a_folder_whose_name_is_not_utf8_and_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "file" / "cache"))
    folder = copy_of_ops(tmp_path / LATIN_1)
    edit(folder / "add.h", "ID", "MISSPELT")
    op, results = folder / "triple.py", folder / f"{LATIN_1}.db"
    done = command("tune", op, "--shape=n=64", "--config=BLOCK=32", "--results", results, "--json")
    found = {each["plan"]: each for each in done.candidates}
    assert (found["multiplying"]["status"], found["adding"]["status"]) == ("ok", "compile_error")
    assert "/ops/add.h" in found["adding"]["detail"]
    words = subprocess.check_output(
        ["bash", "-c", f"printf '%s\\n' {found['adding']['reproduce']}"]
    )
    assert words.splitlines()[2] == os.fsencode(f"{op}:triple")
    for name in ("report.html", "report.csv", "report.json"):
        assert command("report", results, "-o", folder / name).status == 0
    assert command("ship", results, "-o", folder / "ops.krig").status == 0
    assert list(kr.load(folder / "ops.krig")) == ["triple"]


@pytest.mark.parametrize(
    ("arch", "compiler"), [("sm_90", None), ("sm_90", "nvcc"), ("gfx942", None)]
)
def test_system_headers_in_such_a_folder(tmp_path, monkeypatch, arch, compiler):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "file" / "cache"))
    (folder := tmp_path / LATIN_1).mkdir()
    (folder / "kinds.h").write_text("typedef short Kind;")
    (folder / "k.cu").write_text('#include "kinds.h"\nextern "C" __global__ void k(Kind x) {}')
    if compiler:
        toolchains.require_compiler(compiler)
    source = kr.Source(folder / "k.cu", system_include=[folder], compiler=compiler)
    assert compiling.build(source, arch=arch).kernels[0].parameters[0].nbytes == 2


@pytest.mark.parametrize("module", ["numpy", "typer"])
@pytest.mark.parametrize("how", ["-m", "script", "another program"])
def test_ctrl_c_at_start_up(tmp_path, module, how):
    (tmp_path / "sitecustomize.py").write_text(INTERRUPT_AT_IMPORT.format(module))
    for name in ("kernelrig", "other"):
        (tmp_path / name).write_text("from kernelrig.cli import main; main()")
    words = {"-m": ["-m", "kernelrig"], "script": [tmp_path / "kernelrig"]}
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *words.get(how, [tmp_path / "other"]), "devices", "--json"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
    )
    if how in words:
        assert (done.returncode, done.stderr) == (130, b"")
    else:
        assert (done.returncode, done.stderr.split()[-1]) == (-signal.SIGINT, b"KeyboardInterrupt")
