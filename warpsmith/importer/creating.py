"""Writes a new problem's folder, from a PyTorch model or from an expression in tensor index notation."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from warpsmith import targets
from warpsmith.arguments import PathLike, validated
from warpsmith.errors import InputError
from warpsmith.problems.definition import PRECISIONS
from warpsmith.saving import content, save, vet_free


def model_options(precision: str | None, *, evaluating: bool) -> dict[str, Any]:
    if precision is not None and precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}; the known ones are {', '.join(PRECISIONS)}")
    return ({"PRECISION": PRECISIONS[precision]} if precision else {}) | ({"EVAL": True} if evaluating else {})


def vet_folder(folder: Path, names: Iterable[str], *, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    for name in names:
        vet_free(folder / name, force=force)


def write_folder(folder: Path, files: Mapping[str, bytes], *, force: bool) -> list[Path]:
    """Writes no file if one of them is in the way."""
    vet_folder(folder, files, force=force)
    try:
        for name in files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from error
    save({folder / name: data for name, data in files.items()})
    return [folder / name for name in files]


@validated
def new(
    folder: PathLike,
    *,
    model: PathLike | None = None,
    expr: str | None = None,
    formats: Mapping[str, str] | None = None,
    data: Mapping[str, PathLike] | None = None,
    sizes: Mapping[str, int] | None = None,
    precision: str | None = None,
    evaluating: bool = False,
    vendor: bool | None = None,
    target: str | None = None,
    force: bool = False,
) -> list[Path]:
    """Writes `problem.py`, `seed.py` and any data that they need, and gives their paths."""
    folder, options = Path(folder), model_options(precision, evaluating=evaluating)
    if (model is None) == (expr is None):
        raise InputError("give either a model (--from) or an expression (--expr)")
    vet_folder(folder, ["problem.py", "seed.py"], force=force)
    if model is not None:
        from warpsmith.importer.models import Modeller

        if formats or data:
            raise InputError("formats and data go with an expression, not with a model")
        if Path(model).resolve() in ((folder / name).resolve() for name in ("problem.py", "seed.py")):
            raise InputError(f"{model} would be overwritten by what is made from it; choose another folder")
        with Modeller() as modeller:
            files = modeller.files(Path(model), options, target, vendor, sizes)
        files = {name: new for name, new in files.items() if name.endswith(".py") or content(folder / name) != new}
    else:
        from warpsmith.problems.notation import generate

        if evaluating or vendor is not None:
            raise InputError("--eval and --vendor go with a model, not with an expression")
        if target:
            targets.find(target)  # one seed serves them all, but an unknown name is a mistake
        paths = {name: Path(path) for name, path in (data or {}).items()}
        files = generate(expr or "", formats or {}, paths, sizes or {}, options.get("PRECISION", "float32"))
    return write_folder(folder, files, force=force)
