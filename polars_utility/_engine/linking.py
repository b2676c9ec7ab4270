"""A way to compile functions that only other compiled code calls. Importing this loads Numba.

Numba optimises every function and turns it into machine code, and then does both again for each
caller that links it in. For the functions under a kernel that is wasted, and takes a third of the
time. Here they stop at LLVM's intermediate form, and the kernel is optimised once, as a whole.
"""

from typing import Any

from numba.core import codegen, compiler


class _NoEngine:
    """Stands in for the code generator, to which Numba reports each function that it loads."""

    def set_env(self, *_: Any) -> None:
        pass


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return _NoEngine() if self._finalized else self._codegen


class LinkedOnly(compiler.Compiler):  # type: ignore[misc]
    """Pass this as Numba's `pipeline_class`. Python must never call the result."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
