"""Compiles a step only as far as LLVM IR.

numba optimizes each function together with all that it calls, and makes machine code for it. For
kernels of many small steps that repeats the same work at every level. Here a step only passes its
IR, and that of its callees, up to the kernel, which is optimized once.
"""

from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def add_linking_library(self, library: Any) -> None:
        # Callers go first, as the linker leaves out what nothing refers to yet.
        super().add_linking_library(library)
        self._linking_libraries += getattr(library, "callees", ())


class _StepLibrary(_KernelLibrary):
    @property
    def codegen(self) -> Any:
        """Once finished, a step has no machine code for numba to attach an environment to."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def finalize(self) -> None:
        self.callees = list(dict.fromkeys(self._linking_libraries))
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    library_class = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _StepCompiler(KernelCompiler):
    library_class = _StepLibrary


class Step(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, **options: Any) -> None:
        options["no_cpython_wrapper"] = True
        super().__init__(function, targetoptions=options, pipeline_class=_StepCompiler)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} can only be called from a kernel")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would otherwise compile the step again for each constant that it is given.
        plain = {name: types.unliteral(kind) for name, kind in kws.items()}
        return super().get_call_template(tuple(map(types.unliteral, args)), plain)
