import os
import types

import numpy as np

from kernelrig.ops.dependencies import file_stamps


def test_an_edit_to_a_kernel_file_that_it_names_shows(tmp_path):
    def function():
        return "kernel.cu", "missing.cu", "calls.log", "x" * 5000 + ".h"

    for name in ("kernel.cu", "calls.log"):
        (tmp_path / name).write_text("old")
    (before,) = file_stamps(function, tmp_path)
    (tmp_path / "kernel.cu").write_text("newer")
    assert before[0] == "kernel.cu"
    assert file_stamps(function, tmp_path) != [before]


def test_a_fat_binary_is_a_kernel_file(tmp_path):
    (tmp_path / "kernel.fatbin").write_text("old")
    ((name, *_),) = file_stamps(lambda: "kernel.fatbin", tmp_path)
    assert name == "kernel.fatbin"


def test_a_rebuilt_extension_shows(tmp_path):
    extension = types.ModuleType("extension")
    extension.__file__ = str(file := tmp_path / "extension.so")
    file.touch()
    before = file_stamps(lambda x: extension.run(x), tmp_path)
    os.utime(file, ns=(0, 0))
    assert before != file_stamps(lambda x: extension.run(x), tmp_path) == [("extension.so", 0, 0)]


def test_a_package_counts_wherever_it_is_imported(tmp_path):
    def importing(x):
        import numpy.linalg

        return numpy.linalg.inv(x)

    assert file_stamps(importing, tmp_path) == file_stamps(lambda x: np.abs(x), tmp_path) != []
    assert file_stamps(lambda x: x, tmp_path) == []
