"""maturin's build backend, with the `nearwire` command and the libfabric provider added to the wheel.

They are installed as `make install` would, so `nearwire env` finds the provider beside the command.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]
from maturin import *

# maturin adds this folder to the wheel if it exists.
DATA = Path("nearwire._native.data")
PLACES = {
    ("nearwire", "bin"): DATA / "scripts/nearwire",
    ("nearwire_fi", "cdylib"): DATA / "data/lib/libfabric/libnearwire-fi.so",
}

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


@contextmanager
def programs(settings: Mapping[str, Any] | None) -> Iterator[None]:
    """Builds the two with the profile and for the target that maturin is given."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    options, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", f"--profile={options.profile}"]
    # With the module's features, so that maturin need not compile the library again.
    command += ["--package=nearwire-cli", "--package=nearwire-ofi", "--features=nearwire/tokio"]
    command += [f"--target={options.target}"] if options.target else []
    try:
        for line in subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines():
            message = json.loads(line)
            target = message["target"] if message["reason"] == "compiler-artifact" else {}
            if target and (place := PLACES.get((target["name"], target["kind"][0]))):
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(message["filenames"][0], place)
        yield
    finally:
        shutil.rmtree(DATA, ignore_errors=True)


def with_programs(build: Callable[..., str]) -> Callable[..., str]:
    def hook(folder: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: object = None) -> str:
        with programs(config_settings):
            return build(folder, config_settings, metadata_directory)

    return hook


build_wheel = with_programs(maturin.build_wheel)
build_editable = with_programs(maturin.build_editable)
