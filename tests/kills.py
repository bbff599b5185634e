"Simulate a kill at each step of a command, by recording the files that it would leave."

import os
import shutil
from pathlib import Path

import pytest


def read_files(*directories):
    "Return the contents of every file under `directories` by path, except lock files."
    paths = [path for directory in directories for path in Path(directory).rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file() and path.suffix != ".lock"}


def restore_files(files, *directories):
    "Make `files` the only content of `directories`."
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def record_kill_states(function, *directories):
    "Call `function`, and return the files of `directories` before each rename or deletion, and at the end."
    states = []

    def wrap(operation):
        def record_then_call(path, *args, **kwargs):
            # The arrays of a store are many and alike, so the first stands for all.
            if ".npy" not in str(path) or Path(path).name.lstrip(".").startswith("0."):
                state = read_files(*directories)
                if state not in states[-1:]:
                    states.append(state)
            return operation(path, *args, **kwargs)

        return record_then_call

    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in "replace", "rename", "unlink":
            monkeypatch.setattr(os, name, wrap(getattr(os, name)))
        function()
    return [*states, read_files(*directories)]
