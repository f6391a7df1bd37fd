from contextlib import closing

import pytest

from tests.support.compiler import Compiler


@pytest.fixture(scope="package")
def compiler():
    with closing(Compiler()) as shared:
        yield shared
