from contextlib import ExitStack

import pytest

from tests.outside import Line


@pytest.fixture
def open_line():
    with ExitStack() as stack:
        yield lambda *template, **limits: stack.enter_context(Line(*template, **limits).opened())
