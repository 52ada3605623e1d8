"""A target is a Triton back end, a device and a tool chain. One module describes each back end and its devices."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from warpsmith import settings
from warpsmith.errors import HostError, InputError, suggestion
from warpsmith.records import Record
from warpsmith.targets import cuda, hexagon, hip, xpu
from warpsmith.targets.base import Backend, ReportingBackend, Target, Usage
from warpsmith.targets.features import EXTENSIONS, FEATURES, needs

__all__ = [
    "DEFAULT", "TARGETS", "Backend", "ReportingBackend", "Target", "Toolchain", "Usage",
    "backend_named", "catalogue", "claimed", "find", "named", "needs", "python_for", "shortfall",
]  # fmt: skip

MODULES = (cuda, hip, xpu, hexagon)
BACKENDS: dict[str, Backend] = {module.BACKEND.name: module.BACKEND for module in MODULES}
TARGETS: dict[str, Target] = {target.name: target for module in MODULES for target in module.TARGETS}
DEFAULT = "sm_90"
ENTRY_POINTS = "warpsmith.targets"


class Catalogue(NamedTuple):
    backends: dict[str, Backend]
    targets: dict[str, Target]
    faults: list[str]


@functools.cache
def catalogue() -> Catalogue:
    """Ours and those of installed packages. A broken package is in the way only of those who ask for its targets."""
    import importlib.metadata

    found = Catalogue(dict(BACKENDS), dict(TARGETS), [])
    for point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        try:
            module = point.load()
            backends = {module.BACKEND.name: module.BACKEND} if hasattr(module, "BACKEND") else {}
            added = {target.name: target for target in map(Target.model_validate, module.TARGETS)}
            for name in (backends.keys() & found.backends) | (added.keys() & found.targets):
                raise ValueError(f"the name {name} is taken")
        except Exception as error:
            found.faults.append(f"the targets of {point.value} do not load: {type(error).__name__}: {error}")
        else:
            found.backends.update(backends)
            found.targets.update(added)
    return found


def backend_named(name: str) -> Backend:
    if not (backend := BACKENDS.get(name) or catalogue().backends.get(name)):
        raise InputError(f"unknown back end {name!r}; the known ones are {', '.join(catalogue().backends)}")
    return backend


def _derived(name: str, table: dict[str, Any]) -> Target:
    place, known, changes = f"{settings.FILE}, [targets.{name}]", catalogue().targets, dict(table)
    if name in known:
        raise InputError(f"{place}: that name is taken; choose another, with `base = {name!r}`")
    if not (base := known.get(str(changes.pop("base", "")))):
        raise InputError(f"{place}: `base` must be one of {', '.join(known)}")
    fields = Target.model_fields.keys() - {"name", "backend", "extensions"}
    for field in changes.keys() - fields:
        raise InputError(f"{place}: unknown key `{field}`" + suggestion(field, fields, "`{}`"))
    if type(changes.get("arch", base.arch)) is not type(base.arch):
        raise InputError(f"{place}: `arch` must be like its base's, {base.arch!r}")
    try:
        return Target.model_validate(dict(base) | changes | {"name": name})
    except ValidationError as error:
        raise InputError(f"{place}: {settings.complaint(error)}") from error


def find(name: str) -> Target:
    if name in (tables := settings.target_tables()):
        return _derived(name, tables[name])
    if not (target := TARGETS.get(name) or catalogue().targets.get(name)):
        known = ", ".join([*catalogue().targets, *tables])
        raise InputError("; ".join([f"unknown target {name!r}; the known ones are {known}", *catalogue().faults]))
    return target


def named(chosen: settings.Settings) -> Target | None:
    """None also for an NVIDIA GPU that has no description, as one that is present needs none."""
    name = chosen.target
    if not name or (re.fullmatch(r"sm_\d+", name) and name not in catalogue().targets | settings.target_tables()):
        return None
    return find(name)


def python_for(chosen: settings.Settings) -> Path | None:
    target = named(chosen)
    return chosen.python or (target.python if target else None)


class Toolchain(Record):
    """What the workers' Triton can do."""

    packages: list[str]  # its back ends
    extensions: tuple[str, ...]

    def missing(self, target: Target) -> list[str]:
        backend = backend_named(target.backend)
        absent = f"Triton's {backend.package} back end (name an environment that has {backend.source} with --python)"
        return ([] if backend.package in self.packages else [absent]) + backend.missing()

    def equip(self, target: Target) -> Target:
        if missing := self.missing(target):
            raise HostError(f"compiling for {target.name} needs {', '.join(missing)}")
        return target.model_copy(update={"extensions": self.extensions})


def shortfall(source: str, target: Target) -> str:
    """Why a kernel is not for the target, by its own word. Empty if it is."""
    has = backend_named(target.backend).features(target) - (set(EXTENSIONS) - set(target.extensions))
    lacking = [name for name in needs(source) if name not in has]
    for name in (name for name in lacking if name not in FEATURES):
        return f"its `# needs:` line asks for `{name}`, unknown to {target.name}" + suggestion(name, FEATURES, "`{}`")
    places = "; ".join(f"{name} ({FEATURES[name]})" for name in lacking)
    return places and f"its `# needs:` line asks for what {target.name} lacks here: {places}"


def claimed(source: str) -> list[Target]:
    """The NVIDIA and AMD targets that a kernel says it compiles for, given the tool chain that it needs."""
    able = (target.model_copy(update={"extensions": EXTENSIONS}) for target in (*cuda.TARGETS, *hip.TARGETS))
    return [TARGETS[target.name] for target in able if not shortfall(source, target)]
