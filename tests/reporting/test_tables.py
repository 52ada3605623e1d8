import csv
import io
import os

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from samples import KERNEL, NO_GPU, candidate, command, open_shelf, timed

from warpsmith.cli import program
from warpsmith.records import Result, Verdict


def leaderboard(*words):
    done = CliRunner().invoke(program, ["leaderboard", *words], catch_exceptions=False)
    assert done.exit_code == 0
    return done.output


def crown(home, agent):
    open_shelf(home)[1].record(candidate(agent=agent), timed(2.0), crowned=True)


def test_csv_has_every_row_and_markdown_the_first_ten(home):
    crown(home, "seed")
    _, shelf = open_shelf(home)
    for n in range(11):
        shelf.record(candidate(KERNEL + f"x = {n}\n"), timed(1.999 - n / 10))
    open_shelf(home, NO_GPU)[1].record(untimed := candidate(KERNEL + "y = 1\n"), Result(verdict=Verdict.CORRECT))

    rows = list(csv.DictReader(io.StringIO(leaderboard("--format", "csv"))))
    assert [row["rank"] for row in rows] == ["1", "1", *map(str, range(3, 13)), ""]
    assert (rows[0]["time_us"], rows[0]["speedup"], rows[0]["device"]) == ("50.0", "2.0", "NVIDIA H100")
    assert (rows[-1]["id"], rows[-1]["speedup"]) == (untimed.id, "")

    lines = leaderboard("--format", "markdown").splitlines()
    assert lines[0] == "### `silu` on `NVIDIA H100` (`sm_90`; `triton 3.8`)"
    assert lines[4] == f"| =1 | `{candidate().id}` | 50.00 | 2.000x | 1.996-2.004 | correct | champion | `seed` |"
    assert lines[14:16] == ["", "### `silu` for `sm_90`, unmeasured"]


@pytest.mark.parametrize(
    ("agent", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\uff1d1", "'\uff1d1"),
        ("\t=1", r"\t=1"),
        ("a\r\n=1", r"a\r\n=1"),
        ('a",=1', 'a",=1'),
        ("llm:é-4", "llm:é-4"),
    ],
)
def test_csv_holds_no_formula(home, agent, cell):
    crown(home, agent)
    [row] = csv.DictReader(io.StringIO(leaderboard("--format", "csv")))
    assert row["agent"] == cell


@pytest.mark.parametrize(
    ("agent", "shown"),
    [
        *((text, text) for text in ["<b>x</b>", "![a](b.png)", "a | b", "`` *a* `", "&amp;", "a\\"]),
        ("a\n# b", r"a\n# b"),
        (r"a\|b", r"a\\|b"),
    ],
)
def test_markdown_holds_no_markup(home, agent, shown):
    crown(home, agent)
    tokens = MarkdownIt("js-default", {"html": True}).parse(leaderboard("--format", "markdown"))
    assert sum(token.type == "td_open" for token in tokens) == 8
    last = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in last.children] == [("code_inline", shown)]


def test_an_empty_leaderboard(home):
    open_shelf(home)
    assert leaderboard("--format", "markdown") == "No candidate has passed yet.\n"
    assert leaderboard("--format", "csv").splitlines()[0].startswith('"id","problem"')
    assert CliRunner().invoke(program, ["leaderboard", "--format", "csv", "--json"]).exit_code == 2


def test_tables_import_nothing_slow(home):
    crown(home, "seed")
    imported = command(
        "leaderboard", "--format", "csv", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr.split()
    assert "warpsmith.reporting.tables" in imported
    assert not {"matplotlib", "jinja2", "numpy"} & set(imported)
