import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest
import shipped
from tune.runs import command

import kernelrig as kr
from kernelrig.library import bundle
from kernelrig.ship import ship
from kernelrig.tune.storage.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(best):
    return shipped.results(best)


def run(*words, cwd):
    return subprocess.run([sys.executable, *words], cwd=cwd, text=True, capture_output=True)


def test_what_ships_is_by_hash_what_was_validated(results, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRIG_CACHE", str(tmp_path / "empty"))
    contents = bundle.decode(ship(results, tmp_path / "ops.krig").files[0].read_bytes(), "")
    winners = {digest for p in kr.tune.load_results(results).problems for digest in p.best.binaries}
    assert winners <= {binary.digest() for binary in contents.binaries}
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize("name", ["ops.krig", "ops.py", "ops.whl", "ops.c"])
def test_every_output_is_reproducible(results, tmp_path, name):
    copy = shutil.copy(results, tmp_path / "copy.db")
    first = ship(results, tmp_path / "a" / name).files
    assert run("-m", "kernelrig", "ship", copy, "-o", f"b/{name}", cwd=tmp_path).returncode == 0
    assert all(f.read_bytes() == (tmp_path / "b" / f.name).read_bytes() for f in first)


def test_results_of_several_devices_make_one_bundle(tmp_path):
    lib = kr.load(ship([*map(shipped.results, kr.devices())], tmp_path / "ops.krig").files[0])
    for device in kr.devices():
        assert lib.scale(device.array([[1, 2]], "float32")).numpy().tolist() == [[2, 4]]


def test_fewer_variants_report_their_cost(results, tmp_path):
    def served(**limits):
        shipment = ship(results, tmp_path / "ops.krig", **limits)
        return [(s.candidate.plan, s.loss > 1) for s in shipment.served if s.problem.op == "scale"]

    assert served() == served(max_loss=0.1) == [("square", False), ("tall", False)]
    assert served(max_variants=1) == served(max_loss=1e6) == [("general", True)] * 2
    with pytest.raises(kr.ArgumentError, match=r"best 1 variants of scale .* lose"):
        served(max_variants=1, max_loss=0.1)


def test_a_module_registers_its_bundle_and_imports_no_compiler(results, tmp_path):
    key = 'it\'s "ünï"\n'
    ship(results, tmp_path / "ops.py", key=key)
    code = f"""if True:
        import sys, ops, kernelrig as kr
        from ops import register_jax, register_torch
        x = kr.device().array([[1, 2]], "float32")
        print(ops.scale(x, 3).numpy(), list(kr.load(key={key!r})))
        print([name for name in sys.modules if "compilers" in name or "nvrtc" in name])
    """
    assert run("-c", code, cwd=tmp_path).stdout == "[[3. 6.]] ['forgetful', 'scale']\n[]\n"


def test_a_wheel_installs_and_its_stubs_are_checked(results, tmp_path):
    pytest.importorskip("mypy")
    (wheel,) = ship(results, tmp_path / "ops-2.1.whl").files
    assert wheel.name == "ops-2.1-py3-none-any.whl"
    assert b"kernelrig[cuda]" not in zipfile.ZipFile(wheel).read("ops-2.1.dist-info/METADATA")
    install = run("-m", "pip", "install", "--no-index", "--no-deps", "-t", ".", wheel, cwd=tmp_path)
    assert install.returncode == 0, install.stderr
    (tmp_path / "use.py").write_text(
        "import ops\ny: bytes = ops.scale(b'', 2.0)\nops.scale(y, 'a')\nops.register_jax()\n"
    )
    printed = run("-m", "mypy", "--strict", "use.py", cwd=tmp_path).stdout
    assert [line.split(":")[1] for line in printed.splitlines() if ": error" in line] == ["3"]


@pytest.mark.parametrize(
    ("compiler", "extra"), [("NVRTC 12.9", "cuda12-driver"), ("NVRTC 13.0", "cuda-driver")]
)
def test_a_wheel_requires_the_cuda_version_that_it_was_tuned_with(tmp_path, compiler, extra):
    path = shutil.copy(Path(__file__).parents[1] / "formats/samples/format1_cuda.db", tmp_path)
    with Store(path, writable=True) as store:
        for problem in store.records():
            environment = problem.environment | {"compiler": compiler}
            store.record(msgspec.structs.replace(problem, environment=environment))
    (wheel,) = ship(path, tmp_path / "ops-1.whl").files
    metadata = zipfile.ZipFile(wheel).read("ops-1.dist-info/METADATA").decode()
    assert re.findall(r"kernelrig\[(.+)\]", metadata) == [extra]


def test_a_c_program_finds_the_code_and_its_manifest(results, tmp_path):
    ship(results, tmp_path / "ops.c")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "ops.h"
        int main(int argc, char** argv) {
            size_t nbytes = 0;
            const void* blob = kernelrig_embedded_get(argv[1], argv[2], argc - 3, &nbytes);
            return fwrite(blob, 1, nbytes, stdout) != nbytes;
        }""")
    subprocess.run(["cc", "main.c", "ops.c"], cwd=tmp_path, check=True)
    manifest, code = (
        subprocess.check_output([tmp_path / "a.out", *words])
        for words in (("manifest", "ops"), ("code-object", "forgetful"))
    )
    contents = bundle.decode(ship(results, tmp_path / "ops.krig").files[0].read_bytes(), "")
    assert code == contents.binaries[0].code
    assert json.loads(manifest)["ops"][0]["variants"][0]["code_objects"] == [0]


def test_inspect_lists_a_bundle(results, tmp_path):
    ship(results, tmp_path / "ops.krig")
    document = json.loads(
        run("-m", "kernelrig", "inspect", "ops.krig", "--json", cwd=tmp_path).stdout
    )
    assert document == msgspec.json.decode(msgspec.json.encode(kr.inspect(tmp_path / "ops.krig")))
    assert {kernel["name"] for kernel in document["kernels"]} == {"careful", "careless"}
    assert "fallback" in run("-m", "kernelrig", "inspect", "ops.krig", cwd=tmp_path).stdout
    refused = run("-m", "kernelrig", "inspect", results, cwd=tmp_path)
    assert (refused.returncode, refused.stderr[:6]) == (2, "error:")


def test_it_never_replaces_what_it_did_not_write(results, tmp_path):
    (tmp_path / "scale.py").write_text("import kernelrig as kr\n")
    with pytest.raises(kr.ArgumentError, match="was not written by kernelrig"):
        ship(results, tmp_path / "scale.py")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["import kernelrig as kr\n"]
    for _ in range(2):
        ship(results, tmp_path / "ops.py")


@pytest.mark.parametrize(
    "name", ["ops.krg", "my-ops.py", "my-ops.whl", "ops", "numpy.py", "kernelrig.whl"]
)
def test_an_unusable_name_is_refused(results, tmp_path, name):
    with pytest.raises(kr.ArgumentError):
        ship(results, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["ops-1.x.whl", "ops-1..2.whl", "_ops.whl", "ops_.whl", "a__b.whl"]
)
def test_a_wheel_name_that_pip_would_refuse(results, tmp_path, name):
    with pytest.raises(kr.ArgumentError, match=f"pip would refuse {name}"):
        ship(results, tmp_path / name)
    assert not [*tmp_path.iterdir()]


def test_shipping_a_wheel_says_how_to_install_it(results, tmp_path):
    folder = tmp_path / "my wheels"
    *_, build, install = command(
        "ship", results, "-o", folder / "ops-1.2+cu130.whl"
    ).stderr.splitlines()
    assert shlex.split(build)[:5] == ["pip", "wheel", "--no-deps", "--wheel-dir", str(folder)]
    assert shlex.split(install)[2:] == ["--find-links", str(folder), *map(str, folder.iterdir())]
