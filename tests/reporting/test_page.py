import base64
import html
import json
import math
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from PIL import Image, ImageColor
from samples import GPU, KERNEL, NO_GPU, PROBLEM, candidate, open_shelf, timed

import warpsmith
from warpsmith.cli import program
from warpsmith.records import Accuracy, Exchange, Result, Verdict
from warpsmith.reporting import charts, contents

MARKUP = '"></code></pre><script>document.title = "ran"</script><img src=x> {{ 7 * 7 }} $\\frac$'
TIMES = "\N{MULTIPLICATION SIGN}"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.addresses = source, set(), []
        self.feed(source)
        body = source.partition("<body>")[2]
        self.text = " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    @property
    def plots(self):
        images = (base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")) for address in self.addresses)
        return [{text.strip() for text in ElementTree.fromstring(image).itertext()} for image in images]


def report(**how):
    return Page(warpsmith.report("report.html", force=True, **how).read_text(encoding="utf-8"))


def variant(n, parent, agent="tuner", note=""):
    return candidate(KERNEL + f"x = {n}\n", parent, agent, note)


def with_cases(result, **changes):
    return result.model_copy(update={"measurements": [case.model_copy(update=changes) for case in result.measurements]})


@pytest.fixture
def searched(home):
    """A seed, an edit, its tuned champion, a near tie, a lucky screening and four failures."""
    archive, shelf = open_shelf(home)
    shelf.record(seed := candidate(), timed(1.0, 1.0, standing="confirmed"), crowned=True)
    edit = candidate(KERNEL.replace("= 512", "= 1024"), seed, "llm:m", "wider blocks hide latency")
    shelf.record(edit, timed(1.25, 1.25, standing="confirmed"), crowned=True)
    shelf.record(tuned := variant(0, edit), timed(1.1, 1.1))
    shelf.record(best := variant(1, tuned), timed(4.0, 1.0, standing="confirmed"), crowned=True)
    shelf.record(variant(2, edit), timed(2.1, 2.1, error=0.1))
    for n in (300, 400):
        reason = f"shared memory: {n} of 227\nat line 3"
        shelf.record(variant(n, seed), Result(verdict=Verdict.COMPILE_ERROR, reason=reason))
    figures = dict.fromkeys(["got", "expected", "rtol", "atol", "share", "norm_error", "norm_bound"], math.nan)
    accuracy = Accuracy(case="case 0", draw="plain", output=0, index=[1], **figures)
    shelf.record(variant(3, seed, "llm:m"), Result(verdict=Verdict.WRONG, reason="it gave nan", accuracy=accuracy))
    shelf.log(Exchange(role="edit", author="m", parent=seed.id, prompt="", fault="the reply has no edit"))
    return archive, seed, edit, best


def test_the_page_tells_the_whole_run(searched):
    _, seed, edit, best = searched
    page = report()
    assert f"=1 {best.id} 50.00 2.000{TIMES} 1.997\u20132.003 champion tuner" in page.text
    assert f"3 {edit.id} 80.00 1.250{TIMES}" in page.text
    assert f"2.100{TIMES}" not in page.text
    assert f"1 case 0 25.00 4.000{TIMES} 3.992\u20134.008 torch.compile 100.00 eager 200.00 80% memory" in page.text
    assert f"{edit.id} llm:m 1.250{TIMES} wider blocks hide latency +1" in page.text
    assert f"{seed.id} seed 1.000{TIMES} 3 other children" in page.text
    assert '<span class="removed">-BLOCK = 512' in page.source
    assert '<span class="added">+BLOCK = 1024' in page.source
    assert "8 tried, 3 rejected Agent Tried Rejected tuner 5 2 llm:m 2 1 seed 1 0" in page.text
    for cause in [
        "2 compile_error shared memory: … of 227",
        "1 wrong it gave nan",
        "1 no kernel the reply has no edit",
    ]:
        assert cause in page.text
    course, roofline = page.plots
    assert "best confirmed" in course
    assert {"share of the roof", "seed", "baseline", "champion"} <= roofline


def test_only_confirmed_times_set_records(searched):
    [topic] = contents.gather(searched[0], None, None)
    course = topic.chapter.boards[0].course
    assert course.records == [(1, pytest.approx(100)), (2, pytest.approx(80)), (4, pytest.approx(50))]
    assert course.sample[-1] == (5, pytest.approx(50))


def test_each_device_has_its_own_board(home):
    open_shelf(home)[1].record(candidate(), timed(2.0), crowned=True)
    _, other = open_shelf(home, GPU.model_copy(update={"device": "NVIDIA H200"}))
    other.record(candidate(), with_cases(timed(1.25), compute_us=60), crowned=True)
    page = report()
    assert re.findall(r"silu on NVIDIA (\w+) sm_90; triton 3.8 ([\d.]+)", page.text) == [
        ("H200", "1.250"),
        ("H100", "2.000"),
    ]
    assert ["share of peak FLOP/s" in plot for plot in page.plots] == [False, True, False, False]


def test_stale_results_have_no_figures(searched, home):
    (home / "silu/problem.py").write_text(PROBLEM + "CASES = CASES * 2\n")
    page = report()
    assert "The problem has changed" in page.text
    assert f"{searched[3].id} tuner unchecked stale" in page.text
    assert "wider blocks hide latency" in page.text
    assert not re.search(f"Rank|{TIMES}|µs|champion|rejected", page.text)
    assert not page.plots


def test_without_measurements(home):
    _, laptop = open_shelf(home, NO_GPU)
    assert "Nothing has been measured" in report().text
    assert "no results for sm_80" in report(target="sm_80").text
    laptop.record(seed := candidate(), Result(verdict=Verdict.CORRECT))
    laptop.record(variant(1, seed), Result(verdict=Verdict.RACE, reason="a slot is read early"))
    page = report()
    assert f"{seed.id} seed correct unmeasured" in page.text
    assert "1 race a slot is read early" in page.text
    assert not re.search(f"Rank|{TIMES}|µs|None", page.text)


@pytest.fixture
def marked_up(home):
    _, shelf = open_shelf(home, GPU.model_copy(update={"device": MARKUP, "toolchain": MARKUP}))
    shelf.record(seed := candidate(KERNEL + f"# {MARKUP}\n", agent=MARKUP), timed(1.0))
    result = with_cases(timed(2.0), case=MARKUP, baselines_us={MARKUP: 100})
    shelf.record(variant(1, seed, MARKUP, f"{MARKUP} \u202e\x1b"), result, crowned=True)
    shelf.record(variant(2, seed), Result(verdict=Verdict.CRASH, reason=MARKUP))
    open_shelf(home, NO_GPU.model_copy(update={"target": "sm_80"}))
    return report()


def test_text_stays_text(marked_up):
    assert "script" not in marked_up.tags
    assert len(marked_up.plots) == len(marked_up.addresses) == 2
    assert rf"{MARKUP} \u202e\x1b" in marked_up.text
    assert f"-# {MARKUP}" in marked_up.text
    assert f"1 crash {MARKUP}" in marked_up.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="there is no Chromium")
def test_a_browser_draws_it_offline_and_runs_nothing(marked_up, home):
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --enable-logging=stderr --dump-dom""".split()  # noqa: SIM905
    flags += [f"--user-data-dir={home / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1200,1200", f"--screenshot={home / 'page.png'}"]
    done = subprocess.run(
        ["chromium", *flags, (home / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<title>Warpsmith: warpsmith.db</title>" in done.stdout
    assert ":CONSOLE" not in done.stderr
    assert Page(done.stdout).text == marked_up.text
    colours = {colour for _, colour in Image.open(home / "page.png").convert("RGB").getcolors(1 << 24)}
    assert ImageColor.getrgb(charts.BASELINE) in colours  # which only the plots use


def test_a_long_line_of_descent_is_folded(home):
    archive, shelf = open_shelf(home)
    shelf.record(seed := candidate(), timed(1.0, standing="confirmed"))
    numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000)"
    with archive.database.transaction():
        archive.database.query(
            f"""{numbers} INSERT INTO candidates SELECT format('%012x', n), 'silu', 'llm:' || (n % 50),
            iif(n = 1, ?, format('%012x', n - 1)), NULL, n, n, '', 'x = ' || n FROM numbers""",
            seed.id,
        )
        archive.database.query(
            f"""{numbers} INSERT INTO results SELECT ?, format('%012x', n), 'correct', 'confirmed', NULL,
            100 / (1 + n / 1e5), 1 + n / 1e5, 0.001, 4e9 + n, '{{"verdict": "correct"}}' FROM numbers""",
            shelf.contest,
        )
    last = archive.candidate(f"{100000:012x}")
    shelf.record(
        last.model_copy(update={"source": "y = 1\n" * 5000, "parent": f"{100000:012x}"}), timed(4.0), crowned=True
    )
    page = report()
    assert "100,002 tried" in page.text
    assert "after 99,979 folded steps" in page.text
    assert "40 others" in page.text
    assert "And 4,500 more lines" in page.text
    assert len(page.source) < 200_000


def test_many_problems_are_summarised(home, monkeypatch):
    monkeypatch.setattr(contents, "MOST_CHAPTERS", 1)
    open_shelf(home)[1].record(candidate(), timed(2.0), crowned=True)
    open_shelf(home, NO_GPU.model_copy(update={"target": "sm_80"}))
    page = report()
    assert f"silu sm_80 nothing measured silu NVIDIA H100 {candidate().id} 50.00 2.000{TIMES}" in page.text
    assert "warpsmith report PROBLEM" in page.text
    assert not page.plots


def test_the_command_overwrites_nothing_unasked(home):
    open_shelf(home)
    (home / "taken.html").write_text("mine")
    for output, how, cause in [
        ("taken.html", {}, "--force"),
        ("warpsmith.db", {"force": True}, "is the archive"),
        ("no/folder.html", {}, "cannot write"),
        ("new.html", {"problem": "sliu"}, "did you mean silu"),
    ]:
        with pytest.raises(warpsmith.InputError, match=cause):
            warpsmith.report(output, **how)
    assert (home / "taken.html").read_text() == "mine"
    done = CliRunner().invoke(program, ["report", "silu", "-o", "taken.html", "--force", "--json"])
    assert json.loads(done.output) == {"path": "taken.html"}
    assert (home / "taken.html").read_text(encoding="utf-8").startswith("<!doctype html>")
