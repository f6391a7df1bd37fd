"""Plants a fault in a copy of a module, to show that a check can fail."""

import importlib.util
from pathlib import Path


def write_mutant(module_name, old, new, folder):
    source = Path(importlib.util.find_spec(module_name).origin).read_text()
    assert old in source, f"{module_name} no longer holds {old!r}"
    path = folder / "mutant.py"
    path.write_text(source.replace(old, new))
    return path


def load(path):
    spec = importlib.util.spec_from_file_location("mutant", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plant(monkeypatch, folder, module, name, old, new):
    """Replace `module.name` by its version in a copy of the module where `old` reads `new`."""
    mutant = load(write_mutant(module.__name__, old, new, folder))
    monkeypatch.setattr(module, name, getattr(mutant, name))
