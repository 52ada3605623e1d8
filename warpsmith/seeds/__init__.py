"""The bundled seeds: one folder per problem, with `problem.py` and its kernels, all read as text."""

from pathlib import Path

from warpsmith import targets
from warpsmith.errors import InputError, suggestion
from warpsmith.problems.files import language, read_kernel, read_source
from warpsmith.records import Record

FOLDER = Path(__file__).resolve().parent


class Seed(Record):
    name: str
    problem: str
    language: str
    path: Path
    needs: list[str]
    targets: list[str]  # that it claims to compile for


def beside(problem: Path) -> list[Path]:
    """The other Python files of its folder, with the usual seed first."""
    others = sorted(set(problem.parent.glob("*.py")) - {problem})
    return sorted(others, key=lambda path: [path.stem != usual for usual in ("seed", "tlx", "plain")])


def files() -> dict[str, Path]:
    """A problem's name stands for its TLX kernel, or else its plain one. Others are `problem/file`."""
    return {
        path.parent.name + (f"/{path.stem}" if place else ""): path
        for problem in sorted(FOLDER.glob("*/problem.py"))
        for place, path in enumerate(beside(problem))
    }


def problems() -> list[str]:
    return sorted(problem.parent.name for problem in FOLDER.glob("*/problem.py"))


def bundled() -> list[Seed]:
    found = []
    for name, path in files().items():
        source = read_source(path)
        claims = {"needs": targets.needs(source), "targets": [target.name for target in targets.claimed(source)]}
        found.append(Seed(name=name, problem=path.parent.name, language=language(source), path=path, **claims))
    return found


def is_users(name: str | Path) -> bool:
    """A kernel file or a problem's folder goes before a bundled seed of its name."""
    path = Path(name)
    is_problem = any((path / file).is_file() for file in ("seed.py", "problem.py"))
    return path.is_file() or (is_problem and path.resolve().parent != FOLDER)


def locate(name: str | Path) -> Path:
    """The kernel file that a path or a bundled name stands for."""
    if Path(name).is_file():
        return Path(name)
    if str(name) in (paths := files()) and not is_users(name):
        return paths[str(name)]
    if Path(name, "seed.py").is_file():
        return Path(name, "seed.py")
    if Path(name).is_dir():
        raise InputError(f"{name} is a folder with no seed.py; name the kernel file")
    if Path(name).exists():
        raise InputError(f"{name} is a pipe or a device; save the kernel in a file")
    raise InputError(f"no such file or bundled seed: {name}{suggestion(str(name), paths)}")


def understudies(name: str | Path) -> list[str]:
    """For a bundled problem's name, the sources of its other seeds, for targets that cannot take its first one."""
    problem = next((path for path in FOLDER.glob("*/problem.py") if path.parent.name == str(name)), None)
    return [read_kernel(path) for path in beside(problem)[1:]] if problem and not is_users(name) else []


def locate_problem(name: str | Path | None, kernel: Path) -> Path:
    """The problem file that a path or a bundled name stands for; by default the one beside the kernel."""
    if name is None:
        if not (beside := kernel.with_name("problem.py")).is_file():
            raise InputError(f"there is no problem.py beside {kernel}; name one with --problem")
        return beside
    ours = FOLDER / name / "problem.py"
    if not (Path(name).exists() or ours.is_file()) and (hint := suggestion(str(name), problems())):
        raise InputError(f"no such file or bundled problem: {name}{hint}")
    return ours if not is_users(name) and ours.is_file() else Path(name)
