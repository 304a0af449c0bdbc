"""What `pumice export` runs."""

import argparse
import json
import logging
import os
import signal
import sys

from pumice._errors import Error, Status
from pumice.exporters import export
from pumice.exporters.request import CACHES, SCHEMES


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pumice export", description="Writes a model of transformers as a .pum file.")
    parser.add_argument("model", metavar="HUB_NAME_OR_FOLDER")
    parser.add_argument("-o", "--output", metavar="OUT.pum", required=True)
    parser.add_argument("--quantize", choices=SCHEMES)
    parser.add_argument("--group-size", metavar="N", type=int)
    parser.add_argument("--capacity", metavar="N", type=int)
    parser.add_argument("--cache", choices=CACHES)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args(arguments)


def _quieten_libraries() -> None:
    """Their advice is for those who call them, and their progress bars are for terminals."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logging.getLogger("torch.utils._pytree").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def main(arguments: list[str] | None = None) -> int:
    options = vars(_parse(arguments))
    as_json = options.pop("json")
    _quieten_libraries()
    # Unwinding removes the temporary files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        summary = export(options.pop("model"), options.pop("output"), **options)
    except (Error, ImportError, MemoryError, OSError) as error:
        print(f"pumice: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2 if isinstance(error, Error) and error.status == Status.ARGUMENT else 1
    except KeyboardInterrupt:
        print("pumice: interrupted", file=sys.stderr)
        return 1
    if as_json:
        print(json.dumps(summary, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
