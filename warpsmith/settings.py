"""Every setting, with its default. Flags override the environment, which overrides `warpsmith.toml`."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from warpsmith.errors import InputError, suggestion
from warpsmith.records import Record

FILE = Path("warpsmith.toml")
PREFIX = "WARPSMITH_"

AgentName = Literal["tuner", "rewriter", "random"]
CompileMode = Literal["default", "max-autotune-no-cudagraphs"]
UserPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111 (never raises)


def setting(default: Any, description: str, placeholder: str = "N") -> Any:
    return Field(default, description=description, title=placeholder)


def read_file() -> dict[str, Any]:
    try:
        return tomllib.loads(FILE.read_text(encoding="utf-8-sig")) if FILE.is_file() else {}
    except UnicodeError as error:
        raise InputError(f"{FILE} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{FILE} cannot be read: {error}") from error


def target_tables() -> dict[str, dict[str, Any]]:
    tables, misplaced = read_file().get("targets", {}), isinstance(read_file().get("target"), dict)
    if misplaced or not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise InputError(f"{FILE}: `targets` holds tables such as [targets.NAME]; `target` chooses one")
    return tables


def read_environment() -> dict[str, str]:
    """A variable that is like none of ours may be the user's own, and is left alone."""
    found = {name.removeprefix(PREFIX): text for name, text in os.environ.items() if name.startswith(PREFIX) and text}
    known = [name.upper() for name in Settings.model_fields]
    for name in found.keys() - known:
        if hint := suggestion(name.upper(), known, PREFIX + "{}"):
            raise InputError(f"unknown variable {PREFIX}{name}{hint}")
    return {name.lower(): text for name, text in found.items() if name in known}


def complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"bad value {first['input']!r} for `{first['loc'][0]}`: {first['msg']}"


class Settings(Record, allow_inf_nan=False):
    archive: UserPath = setting(Path("warpsmith.db"), "the SQLite file that holds all results", "FILE")
    target: str | None = setting(None, "what to compile for (default: the GPU present, or else sm_90)", "NAME")
    python: Path | None = setting(None, "the Python of an environment with another Triton, such as fbtriton", "PATH")
    timeout: PositiveFloat | None = setting(None, "seconds that one run of a kernel may take", "SECONDS")
    workers: PositiveInt | None = setting(None, "candidates compiled at once (default: one per core)")
    memory_gib: Annotated[float, Field(ge=2, le=1e6)] = setting(16.0, "the cap on a candidate's host memory")
    sandbox: bool = setting(True, "confine candidates; turn it off only for code that you trust")
    compile_mode: CompileMode = setting("default", "the mode of the torch.compile baseline")
    ray: str | None = setting(None, "evaluate on the Ray cluster at HOST:PORT, ray://HOST:PORT or `auto`", "ADDRESS")

    candidates: NonNegativeInt | None = setting(None, "new candidates to try (default: 12 without a GPU)")
    minutes: PositiveFloat | None = setting(None, "how long this run may take (default: 2 with a GPU)")

    agents: list[AgentName] = setting(["tuner", "rewriter"], "the agents that need no model")
    autotune: bool = setting(True, "run a seed's own `@triton.autotune` first; without, the tuner takes over at once")

    model: list[str] = setting([], "an LLM that edits kernels; may be given several times", "NAME")
    base_url: str | None = setting(None, "the models' endpoint (default: OPENAI_BASE_URL, or else OpenAI's)", "URL")
    concurrency: PositiveInt = setting(4, "calls to models at once")
    temperature: NonNegativeFloat | None = setting(None, "the models' temperature, sent only if set")
    reply_tokens: PositiveInt | None = setting(None, "the longest reply, sent only if set")
    max_tokens: PositiveInt | None = setting(None, "a hard cap on the tokens of this run")
    max_cost: PositiveFloat | None = setting(None, "a hard cap on the cost of this run; needs a price for each model")
    price: list[str] = setting([], "[MODEL=]INPUT/OUTPUT, per million tokens", "PRICE")
    agent_command: str | None = setting(
        None, "a program that reads a prompt on standard input and prints a reply", "COMMAND"
    )

    @classmethod
    def load(cls, **given: object) -> Self:
        """Values given as None are left to the environment, the file and the defaults."""
        target_tables()  # or `targets = "sm_80"`, a slip for `target`, would pass in silence
        layers: dict[str, dict[str, Any]] = {
            f"{FILE}: ": {name.replace("-", "_"): value for name, value in read_file().items() if name != "targets"},
            PREFIX + "{}: ": read_environment(),
            "": {name: value for name, value in given.items() if value is not None},
        }
        values = {name: value for layer in layers.values() for name, value in layer.items()}
        places = {name: place.format(name.upper()) for place, layer in layers.items() for name in layer}
        for name in values.keys() - cls.model_fields.keys():
            raise InputError(f"{places[name]}unknown setting `{name}`" + suggestion(name, cls.model_fields, "`{}`"))
        for name in ("agents", "model", "price"):
            if isinstance(values.get(name), str):
                values[name] = [part.strip() for part in values[name].split(",") if part.strip()]
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(places[str(error.errors()[0]["loc"][0])] + complaint(error)) from error


class Given(TypedDict, total=False):
    """The settings as keyword arguments, for type checkers and editors. A test holds the names to those above."""

    archive: str | Path | None
    target: str | None
    python: str | Path | None
    timeout: float | None
    workers: int | None
    memory_gib: float | None
    sandbox: bool | None
    compile_mode: CompileMode | None
    ray: str | None
    candidates: int | None
    minutes: float | None
    agents: Sequence[AgentName] | AgentName | None
    autotune: bool | None
    model: Sequence[str] | None
    base_url: str | None
    concurrency: int | None
    temperature: float | None
    reply_tokens: int | None
    max_tokens: int | None
    max_cost: float | None
    price: Sequence[str] | None
    agent_command: str | None
