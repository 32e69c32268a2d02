"""Gives each process a native module that it can use.

A forked child has its parent's thread pools, locks and wait queues, but none of the threads. Those cannot be reset, so
a child of a process that has done any work loads a copy of the module, whose state is its own.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import shutil
from types import ModuleType

from mergesink import _native
from mergesink.errors import UnsupportedError

_by_process: dict[int, ModuleType] = {}
_is_used = False


def native() -> ModuleType:
    """The module for this process's work."""
    global _is_used
    if os.getpid() not in _by_process:
        _by_process.setdefault(os.getpid(), _load_copy() if _is_used else _native)
        _is_used = True
    return _by_process[os.getpid()]


def _load_copy() -> ModuleType:
    if not hasattr(os, "memfd_create"):
        raise UnsupportedError('the process was forked after a call of mergesink; use the start method "spawn"')
    # It stays open. The loader knows a library by its path, which no later copy may then have.
    descriptor = os.memfd_create("mergesink")
    with open(_native.__file__, "rb") as original, open(descriptor, "wb", closefd=False) as copy:
        shutil.copyfileobj(original, copy)
    loader = importlib.machinery.ExtensionFileLoader(_native.__name__, f"/proc/self/fd/{descriptor}")
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(module)
    return module


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_by_process.clear)
