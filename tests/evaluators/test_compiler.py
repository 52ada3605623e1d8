"""The import of PyTorch's compiler."""

import compileall
import sys

import pytest

from warpsmith.evaluators.worker import compiler


@pytest.mark.parametrize("installed", [False, True])
def test_bytecode_is_cached_only_if_none_was_installed(tmp_path, monkeypatch, installed):
    (tmp_path / "inductor_standin.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "inductor_standin", raising=False)
    monkeypatch.setattr(compiler, "MODULE", "inductor_standin")
    monkeypatch.setattr(compiler, "CACHE", tmp_path / "cache")
    monkeypatch.setattr(compiler.gc, "freeze", lambda: None)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if installed:
        compileall.compile_dir(tmp_path, quiet=1)
    compiler.import_the_compiler()
    assert "inductor_standin" in sys.modules
    assert len(list(tmp_path.glob("cache/**/inductor_standin.*.pyc"))) == (not installed)
    assert (sys.pycache_prefix, sys.dont_write_bytecode) == (None, True)
