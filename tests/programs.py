"""Programs from outside Python that tests run."""

import os
import shutil

import pytest


def program(name):
    """Return the program's path. Without it a test is skipped, except in CI, where it fails."""
    if path := shutil.which(name):
        return path
    missing = f"{name} is not on PATH; .ci/install-programs installs it"
    if os.environ.get("CI"):
        pytest.fail(missing)
    pytest.skip(missing)
