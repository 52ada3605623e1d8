"""Every setting, with its default. Flags override the environment, which overrides `warpsmith.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from warpsmith.errors import InputError, suggestion
from warpsmith.records import Record

FILE = Path("warpsmith.toml")


def setting(default: Any, description: str) -> Any:
    return Field(default, description=description)


def read_file() -> dict[str, Any]:
    try:
        return tomllib.loads(FILE.read_text(encoding="utf-8-sig")) if FILE.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"{FILE} cannot be read: {error}") from error


def target_tables() -> dict[str, dict[str, Any]]:
    tables = read_file().get("targets", {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise InputError(f"{FILE}: `targets` holds tables such as [targets.NAME]; `target` chooses one")
    return tables


def complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"bad value {first['input']!r} for `{first['loc'][0]}`: {first['msg']}"


class Settings(Record, allow_inf_nan=False):
    archive: Path = setting(Path("warpsmith.db"), "the SQLite file that holds all results")
    target: str | None = setting(None, "what to compile for (default: the GPU present, or else sm_90)")
    python: Path | None = setting(None, "the Python of an environment with another Triton, such as fbtriton")
    timeout: PositiveFloat | None = setting(None, "seconds that one run of a kernel may take")
    workers: PositiveInt | None = setting(None, "candidates compiled at once (default: one per core)")
    memory_gib: Annotated[float, Field(ge=2, le=1e6)] = setting(16.0, "the cap on a candidate's host memory")
    sandbox: bool = setting(True, "confine candidates; turn it off only for code that you trust")
    compile_mode: Literal["default", "max-autotune-no-cudagraphs"] = setting(
        "default", "the mode of the torch.compile baseline"
    )
    ray: str | None = setting(None, "evaluate on the Ray cluster at HOST:PORT, ray://HOST:PORT or `auto`")

    candidates: NonNegativeInt | None = setting(None, "new candidates to try in this run")
    minutes: PositiveFloat | None = setting(None, "how long this run may take")

    agents: list[Literal["tuner", "rewriter", "random"]] = setting(
        ["tuner", "rewriter"], "the agents that need no model"
    )
    autotune: bool = setting(True, "run a seed's own `@triton.autotune` first; without, the tuner takes over at once")

    model: list[str] = setting([], "an LLM that edits kernels; may be given several times")
    base_url: str | None = setting(None, "the models' endpoint (default: OPENAI_BASE_URL, or else OpenAI's)")
    concurrency: PositiveInt = setting(4, "calls to models at once")
    temperature: NonNegativeFloat | None = setting(None, "sent only if set")
    reply_tokens: PositiveInt | None = setting(None, "the longest reply, sent only if set")
    max_tokens: PositiveInt | None = setting(None, "a hard cap on the tokens of this run")
    max_cost: PositiveFloat | None = setting(None, "a hard cap on the cost of this run; needs a price for each model")
    price: list[str] = setting([], "[MODEL=]INPUT/OUTPUT, per million tokens")
    agent_command: str | None = setting(None, "a program that reads a prompt on standard input and prints a reply")

    @classmethod
    def load(cls, **given: object) -> Self:
        """Values given as None are left to the environment, the file and the defaults."""
        target_tables()  # or `targets = "sm_80"`, a slip for `target`, would pass in silence
        values = {name.replace("-", "_"): value for name, value in read_file().items() if name != "targets"}
        values |= {name: text for name in cls.model_fields if (text := os.environ.get(f"WARPSMITH_{name.upper()}"))}
        values |= {name: value for name, value in given.items() if value is not None}
        for name in values.keys() - cls.model_fields.keys():
            raise InputError(f"unknown setting `{name}`" + suggestion(name, cls.model_fields, "`{}`"))
        for name in ("agents", "model", "price"):
            if isinstance(values.get(name), str):
                values[name] = values[name].split(",")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(complaint(error)) from error
