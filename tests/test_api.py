import warpsmith
from warpsmith.api import Logged


def test_every_public_name_loads_and_is_listed():
    assert dir(warpsmith) == sorted(warpsmith.__all__)
    assert [getattr(warpsmith, name).__name__ for name in warpsmith.__all__] == warpsmith.__all__


def test_warnings_are_logged_where_no_listener_is_given(caplog):
    Logged().warn("100% \x1b[2J")
    assert caplog.record_tuples == [("warpsmith", 30, r"100% \x1b[2J")]
