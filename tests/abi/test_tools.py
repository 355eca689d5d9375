import sys

import pytest

import kernelrig as kr
from kernelrig.abi import tools


def install(folder, name):
    folder.mkdir(parents=True)
    (folder / name).touch(mode=0o755)
    return folder / name


def test_a_wheel_comes_before_the_named_toolkit_and_that_before_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    assert tools.find("some-tool") is None
    for folder in ("path", "toolkit/bin", "site/nvidia/cu13/bin"):
        installed = install(tmp_path / folder, "some-tool")
        assert tools.find("some-tool") == installed


def test_a_missing_tool_names_its_wheel(monkeypatch):
    monkeypatch.setattr(tools, "find", lambda name: None)
    with pytest.raises(kr.Error, match="not installed: pip install nvidia-cuda-nvdisasm"):
        tools.require("nvdisasm")
