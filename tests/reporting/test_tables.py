import csv
import io
import json
import os
import re

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from samples import KERNEL, NO_GPU, PROBLEM, candidate, command, open_shelf, timed, write_problem

import warpsmith
from warpsmith import targets
from warpsmith.cli import program
from warpsmith.problems.files import read_problem
from warpsmith.records import Result, Venue, Verdict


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


def test_problems_against_devices(home):
    crown(home, "seed")
    for toolchain, speedup in (("triton 3.7", 8.0), ("triton 3.8", 4.0)):
        venue = Venue(target="sm_90", device="=H200", toolchain=toolchain)
        open_shelf(home, venue)[1].record(candidate(), timed(speedup), crowned=True)
    (other := write_problem(home / "other").with_name("problem.py")).write_text(PROBLEM + "FIXED = []\n")
    open_shelf(home)[0].open_shelf(read_problem(other), NO_GPU, targets.find("sm_90"))

    assert leaderboard("--by-device").splitlines()[1:4] == [
        "problem             =H200       NVIDIA H100",
        "other                   -                 -",
        "silu     25.00 us, 4.000x  50.00 us, 2.000x",
    ]
    assert "| `silu` | 25.00 us, 4.000x | 50.00 us, 2.000x |" in leaderboard("--by-device", "--format", "markdown")
    assert list(csv.reader(io.StringIO(leaderboard("--by-device", "--format", "csv")))) == [
        ["problem", "'=H200 time_us", "'=H200 speedup", "NVIDIA H100 time_us", "NVIDIA H100 speedup"],
        ["other", "", "", "", ""],
        ["silu", "25.0", "4.0", "50.0", "2.0"],
    ]
    rows = json.loads(leaderboard("--by-device", "--json"))
    assert rows == warpsmith.leaderboard(by_device=True)
    assert (rows[0]["devices"]["=H200"], rows[1]["devices"]["=H200"]["toolchain"]) == (None, "triton 3.8")
    assert "25.00 µs</span> <b>4.000" in warpsmith.report("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("share", "shown"), [(0.25, "25%"), (0.0, "0%")])
def test_the_share_of_own_kernels_shows_only_where_there_is_one(home, share, shown):
    def everywhere():
        page = warpsmith.report("page.html", force=True).read_text(encoding="utf-8")
        history = CliRunner().invoke(program, ["show", candidate().id]).output
        return [leaderboard(), leaderboard("--by-device"), leaderboard("--format", "markdown"), history, page]

    _, shelf = open_shelf(home)
    shelf.record(candidate(KERNEL + "x = 1\n"), timed(1.0))
    shelf.record(candidate(), result := timed(2.0, standing="confirmed"), crowned=True)
    assert not any("own kernels" in text.lower() for text in everywhere())
    shelf.record(candidate(), result.model_copy(update={"own_share": share}))
    assert all("own kernels" in text.lower() and re.search(f"[ (>]{shown}", text) for text in everywhere())
    assert [row["own_share"] for row in warpsmith.leaderboard()] == [share, None]
    rows = csv.DictReader(io.StringIO(leaderboard("--format", "csv")))
    assert [row["own_share"] for row in rows] == [str(share), ""]
