import signal

import pytest


@pytest.fixture(autouse=True)
def no_hanging():
    """A direct call that is never answered fails its test."""

    def give_up(*_):
        pytest.fail("the test hung")

    previous = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(180)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)
