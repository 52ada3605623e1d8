"""The code blocks of the README and the docs, and a terminal to type them into."""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from warpsmith import cli

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def all_blocks(page):
    """Each with its language, and its place as in a link: `page#heading`, or `page` under the title."""
    place = page
    for heading, language, text in re.findall(r"(?ms)^##+ ([^\n]*)|^```(\w*)\n(.*?)^```", PAGES[page].read_text()):
        if heading:
            place = f"{page}#" + re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))
        else:
            yield place, language, text


def blocks(place, language):
    found = [text for *key, text in all_blocks(place.partition("#")[0]) if key == [place, language]]
    assert found, f"{place} has no {language} block"
    return found


def commands(place):
    return [line for block in blocks(place, "sh") for line in block.splitlines()]


def python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def in_this_process(words):
    """Saves a start of Python, and with `quick_start` the import of torch."""
    output, errors = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", words),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(errors),
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    assert not ended.value.code, f"{shlex.join(words)}\n{output.getvalue()}{errors.getvalue()}"
    return output.getvalue()


def words_of(line):
    """With the checkout's paths made absolute."""
    return [str(ROOT / w) if re.match("(benchmarks|warpsmith)/", w) else w for w in shlex.split(line, comments=True)]


def enter(line, *more):
    """Runs a line, which must succeed, and gives its output. Options in `more` override the line's own."""
    words = words_of(line)
    words, file = (words[:-2], words[-1]) if words[-2] == ">" else (words, os.devnull)
    match words := [*words, *more]:
        case ["python", *rest]:
            output = python(*rest)
        case ["warpsmith", *_]:
            output = in_this_process(words)
        case _:
            pytest.fail(f"no test can run `{line}`")
    Path(file).write_text(output)
    return output


def script(*parts):
    """Runs Python text in a process of its own, beside the files that it imports."""
    Path("script.py").write_text("\n".join(parts))
    return python("script.py")
