"""Cached kernels are loaded without numba's allocator, so none may refer to it."""

import importlib
import inspect
import pkgutil

import numba
import numpy as np

import certa_core
from certa_core.native import compiler

ALLOCATOR = b"NRT_"


def test_no_kernel_refers_to_the_allocator():
    for module in pkgutil.walk_packages(certa_core.__path__, "certa_core."):
        importlib.import_module(module.name)
    compiler.load_kernels()
    assert compiler._loaders
    for load in compiler._loaders:
        function = inspect.getclosurevars(load).nonlocals["function"]
        folder = compiler._cache_folder(function.__code__.co_filename)
        files = list(folder.glob(f"*.{function.__name__}-*.nbc"))
        assert files, function.__name__
        assert not any(ALLOCATOR in file.read_bytes() for file in files), function.__name__


def test_cached_code_that_allocates_would_be_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    numba.njit(cache=True)(lambda: np.empty(1))()
    [file] = tmp_path.rglob("*.nbc")
    assert ALLOCATOR in file.read_bytes()
