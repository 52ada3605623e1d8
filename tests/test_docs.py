import re
import shlex
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import warpsmith
from warpsmith import cli
from warpsmith.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_example_kernel_solves_the_example_problem(quick_start, home):
    for name, source in zip(("problem.py", "kernel.py"), blocks("docs/problems.md", "python"), strict=True):
        (home / name).write_text(source)
    assert warpsmith.check("kernel.py").verdict == "correct"


def test_the_python_example(quick_start, capsys):
    exec(blocks("docs/python.md", "python")[0], {})
    assert "\ncorrect output 0" in capsys.readouterr().out


def test_from_a_function_to_an_operator(quick_start, home, monkeypatch):
    model, use, *_ = blocks("docs/importing.md", "python")
    (home / "model.py").write_text(model)
    monkeypatch.setenv("WARPSMITH_CANDIDATES", "0")
    *lines, _ = blocks("docs/importing.md", "sh")[0].splitlines()
    for line in lines:
        done = CliRunner().invoke(cli.program, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert CliRunner().invoke(cli.program, done.stdout.splitlines()[-1].split()[1:]).exit_code == 0
    monkeypatch.syspath_prepend(home)
    exec(use, names := {})
    torch.testing.assert_close(names["y"], names["x"] * torch.nn.functional.silu(names["gate"]), rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    for line in re.findall(r"^warpsmith (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {flag for option in cli.program.commands[name].params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= known
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        assert (linked := page.parent / (target or page.name)).exists()
        assert not anchor or re.search(f"^#+ {anchor.replace('-', '.')}", linked.read_text(), re.MULTILINE | re.I)


def test_every_setting_is_documented():
    text = (ROOT / "docs/commands.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name}`" not in text] == []
