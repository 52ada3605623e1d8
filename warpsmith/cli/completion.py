"""What the shell offers after Tab. A fault, such as a missing archive, only means fewer offers."""

import contextlib
import glob
from collections.abc import Callable, Iterable, Iterator

import click
from click.shell_completion import CompletionItem

from warpsmith import seeds, settings, targets
from warpsmith.archive import Archive
from warpsmith.archive.shipped import reading
from warpsmith.errors import InputError

type Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
type Source = Callable[[click.Context], Iterable[str]]
MOST_IDS = 50  # for each problem and device


def offering(*sources: Source, files: bool = False) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        names: list[str] = []
        for source in sources:
            with contextlib.suppress(InputError):
                names += [name for name in source(context) if name.startswith(typed) and name.isprintable()]
        if files and not names:
            return [CompletionItem(typed, type="file")]
        # Bash drops its own file names as soon as anything else is offered.
        names += sorted(glob.glob(f"{glob.escape(typed)}*")) if files else []  # noqa: PTH207 (which keeps `./`)
        return [*map(CompletionItem, dict.fromkeys(names))]

    return complete


def bundled_seeds(_: click.Context) -> list[str]:
    return [*seeds.files()]


def bundled_problems(_: click.Context) -> list[str]:
    return seeds.problems()


def target_names(_: click.Context) -> list[str]:
    return [*targets.catalogue().targets, *settings.target_tables()]


def _archive(context: click.Context) -> contextlib.AbstractContextManager[Archive]:
    return reading(settings.Settings.load(archive=context.params.get("archive")), context.params.get("shipped"), None)


def problems(context: click.Context) -> list[str]:
    with _archive(context) as archive:
        return archive.problems()


def ids(context: click.Context) -> Iterator[str]:
    with _archive(context) as archive:
        yield from (row["id"] for row in archive.leaderboard(top=MOST_IDS))


path = offering(files=True)
kernel = offering(bundled_seeds, files=True)
