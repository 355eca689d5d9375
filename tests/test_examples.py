import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest
import toolchains

import kernelrig as kr

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("file", "shape"),
    [("rmsnorm/rmsnorm.py", {"H": 4096, "T": "bfloat16"}), ("from_c/scale.py", {})],
)
def test_an_example_compiles_without_a_gpu(file, shape):
    pytest.importorskip("cuda.bindings.nvrtc")
    config = {"BLOCK": 256} if shape else {}
    compiled = kr.tune.compile_only(kr.load_op(EXAMPLES / file), ["sm_90"], [shape], config=config)
    assert [each.status for each in compiled] == ["ok"]


def test_rmsnorm_goes_from_source_to_a_torch_model(cuda, torch, tmp_path):
    if shutil.which("kernelrig") is None:
        pytest.skip("the script needs kernelrig on the PATH")
    printed = subprocess.check_output([EXAMPLES / "rmsnorm/run.sh"], cwd=tmp_path, text=True)
    assert "300 rows: row_per_block" in printed


def test_a_c_program_launches_an_embedded_cubin(cuda, tmp_path):
    from cuda import pathfinder

    op = kr.load_op(EXAMPLES / "from_c/scale.py")
    kr.tune.tune(op, {"n": 1000}, device=cuda, results=tmp_path / "scale.db")
    kr.ship.ship(tmp_path / "scale.db", tmp_path / "ops.c")
    maps = Path("/proc/self/maps").read_text().split()
    driver = next(word for word in maps if "/libcuda.so" in word)
    headers = pathfinder.find_nvidia_header_directory("cudart")
    command = ["cc", "-Wall", "-Werror", EXAMPLES / "from_c/main.c", "ops.c", "-I.", f"-I{headers}"]
    subprocess.run([*command, driver], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out", text=True) == "2.5 5 7.5 10\n"


def test_the_launcher_compiles_without_a_gpu():
    toolchains.require_compiler("nvcc")
    compiled = kr.tune.compile_only(kr.load_op(EXAMPLES / "launcher/normalize.py"), "sm_90")
    assert {each.status for each in compiled} == {"ok"}
    assert {kernel.name for kernel in compiled[0].kernels} == {"add_squares", "divide"}


def test_the_launcher_is_right(cuda):
    toolchains.require_compiler("nvcc")
    op = kr.load_op(EXAMPLES / "launcher/normalize.py")
    kr.testing.assert_valid(op, shapes=[{"n": 1}, {"n": 1_000_003}], device=cuda)


def test_the_cutlass_gemm_is_right(cuda):
    """It takes over a minute to compile, so CUTLASS is not among the packages of `make test`."""
    toolchains.require_compiler("nvcc")
    if cuda.info.arch != "sm_90" or not importlib.util.find_spec("cutlass_library"):
        pytest.skip("needs Hopper, and pip install nvidia-cutlass")
    op, config = (
        kr.load_op(EXAMPLES / "cutlass/gemm.py"),
        {"TILE_M": 128, "TILE_N": 128, "CLUSTER_M": 2},
    )
    kr.testing.assert_valid(op, [{"m": 300, "n": 520, "k": 264}], device=cuda, config=config)


def test_a_transformers_model_goes_from_a_profile_to_replaced_layers(torch, tmp_path):
    pytest.importorskip("transformers")
    if shutil.which("kernelrig") is None:
        pytest.skip("the script needs kernelrig on the PATH")
    command = [EXAMPLES / "transformer/run.sh", "--width", "112"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).count("logits differ") == 6
