from pathlib import Path

import pytest

from warpsmith.errors import InputError
from warpsmith.settings import Given, Settings

pytestmark = pytest.mark.usefixtures("home")


def test_a_flag_overrides_the_environment_and_that_the_file(home, monkeypatch):
    (home / "warpsmith.toml").write_text("minutes = 1\ncandidates = 1\nmemory-gib = 4\n")
    monkeypatch.setenv("WARPSMITH_MINUTES", "2")
    monkeypatch.setenv("WARPSMITH_CANDIDATES", "2")
    monkeypatch.setenv("WARPSMITH_HOME", "the user's own")
    loaded = Settings.load(candidates="3", minutes=None)
    assert (loaded.memory_gib, loaded.minutes, loaded.candidates) == (4, 2, 3)


def test_a_file_as_people_write_it(home):
    text = '\ufeff# réglages\r\n\tagents = "tuner, random"\r\narchive = "~/my runs.db"\r\nmodel = ""'
    (home / "warpsmith.toml").write_bytes(text.encode())
    loaded = Settings.load()
    assert (loaded.agents, loaded.archive, loaded.model) == (["tuner", "random"], Path.home() / "my runs.db", [])


@pytest.mark.parametrize(
    ("file", "variables", "cause"),
    [
        (b"minuts = 3", {}, "warpsmith.toml: unknown setting `minuts`; did you mean `minutes`"),
        (b"minutes = -3", {}, "warpsmith.toml: bad value -3"),
        ("minutes = 3".encode("utf-16"), {}, "save it as UTF-8"),
        (b"minutes = 3", {"WARPSMITH_MINUTES": "few"}, "WARPSMITH_MINUTES: bad value 'few'"),
        (b"", {"WARPSMITH_MAX_COTS": "5"}, "did you mean WARPSMITH_MAX_COST"),
    ],
)
def test_a_slip_is_named_with_its_place(home, monkeypatch, file, variables, cause):
    (home / "warpsmith.toml").write_bytes(file)
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    with pytest.raises(InputError, match=cause):
        Settings.load()


def test_every_setting_is_a_typed_keyword():
    assert list(Given.__annotations__) == list(Settings.model_fields)
