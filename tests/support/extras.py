"""Skips a test, or a whole file, that imports an extra which is not installed, and names the extra.

Any other import that fails is still an error.
"""

import pytest

EXTRAS = {
    "accelerate",
    "av",
    "boto3",
    "botocore",
    "flask",
    "lightning",
    "lmdb",
    "megatron",
    "moto",
    "pandas",
    "psutil",
    "pyarrow",
    "s3fs",
    "scipy",
    "torchdata",
}


def _skip_for_an_extra(error, skipped):
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if package in EXTRAS:
            reason = f"{skipped} needs {package}, which is not installed"
            pytest.skip(reason, allow_module_level=True)


class _Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            _skip_for_an_extra(error.__cause__, self.nodeid)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ModuleNotFoundError as error:
        _skip_for_an_extra(error, item.nodeid)
        raise
