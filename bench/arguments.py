"""Types for the benchmarks' command lines."""

import argparse
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pumice
from bench import machine


def program(text: str) -> Path:
    """An argparse type for programs. Links are kept, since a virtual environment's Python is one."""
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"there is no program {text}")
    return Path(found).absolute()


def name_list(choices: Sequence[str] | None = None) -> Callable[[str], Any]:
    """An argparse type for names between commas."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        if choices and (unknown := [name for name in names if name not in choices]):
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def positive(text: str) -> int:
    """An argparse type for counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def devices_or_exit(parser: argparse.ArgumentParser, names: Sequence[str] | None) -> list[machine.Device]:
    try:
        return machine.choose_devices(names)
    except (pumice.Error, ValueError) as error:
        parser.error(str(error))
