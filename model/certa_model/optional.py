"""The packages that may or may not be installed beside Certa."""

import sys

from certa_model.errors import FailedPrecondition

# What each of these extras needs has no build for a Python after 3.14.
_STOP_AT_3_14 = {"embed": "ONNX Runtime", "ray": "Ray"}


def missing_extra(purpose: str, extra: str) -> FailedPrecondition:
    # By path, because the name `certa` on a package index is not this project.
    remedy = f"run `pip install '.[{extra}]'` in Certa's checkout"
    if extra in _STOP_AT_3_14 and sys.version_info >= (3, 15):
        remedy = (
            f"{_STOP_AT_3_14[extra]} has no build for Python 3.15 yet, so use 3.14 and {remedy}"
        )
    return FailedPrecondition(f"{purpose} needs the `{extra}` extra; {remedy}")


def shut_out_pandas() -> None:
    """Make pandas look absent to this process, which must be one of Certa's own.

    PyArrow and DuckDB import it wherever they find it, only to see whether a value is one of its
    own. That takes longer than most commands do, and stays in a server's memory.
    """
    # The usual None in `sys.modules` will not do: PyArrow's compiled code takes it for the module.
    sys.meta_path.insert(0, _NoPandas())


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("Certa's own processes do without pandas", name=name)
