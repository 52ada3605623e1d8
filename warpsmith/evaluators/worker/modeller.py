"""The worker that reads PyTorch models, and has PyTorch's compiler write seeds for them. It leaves the GPU alone."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from warpsmith.errors import InputError
from warpsmith.evaluators.worker import standin
from warpsmith.evaluators.worker.compiler import import_the_compiler
from warpsmith.evaluators.worker.service import Service
from warpsmith.problems import definition
from warpsmith.problems.models import Draft, Signature
from warpsmith.problems.pytorch.model import ModelFile
from warpsmith.targets import Target


def read(path: Path, options: dict[str, Any]) -> ModelFile:
    if not definition.is_model(names := definition.run_file(path)):
        raise InputError(f"{path} must define `Model` and `get_inputs`, and no `reference`")
    return ModelFile(path, names | options)


class Modeller(Service):
    def signature(self, path: Path) -> Signature:
        model = read(path, {})
        return model.signature(model.own_checks())

    def draft(self, path: Path, options: dict[str, Any], target: Target, vendor: bool | None) -> Draft:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.gettempdir()
        import_the_compiler()  # takes seconds, which `signature` is spared
        from warpsmith.problems.pytorch import inductor, seed

        standin.install(driver := standin.Driver(target))
        inductor.install(driver.torch_properties)
        search_path = list(sys.path)
        try:
            return seed.draft(read(path, options), vendor)
        finally:
            sys.path[:] = search_path
