"""Copies the licences of the libraries that an unpacked wheel bundles into its dist-info folder."""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path


def _debian_licences(library: Path) -> list[Path]:
    if not shutil.which("dpkg-query"):
        return []
    # A package may list its file under /lib, where the loader finds it under /usr/lib.
    pattern = f"*/{library.parent.name}/{library.name}"
    found = subprocess.run(["dpkg-query", "--search", pattern], capture_output=True, text=True)
    notice = Path("/usr/share/doc", found.stdout.partition(":")[0], "copyright")
    if found.returncode or not notice.is_file():
        return []
    cited = set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text(errors="replace")))
    return [notice, *filter(Path.is_file, map(Path, sorted(cited)))]


def _conda_licences(library: Path) -> list[Path]:
    for record in library.parents[1].glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if f"lib/{library.name}" in package["files"]:
            return sorted(filter(Path.is_file, Path(package["extracted_package_dir"], "info/licenses").rglob("*")))
    return []


def _needed_libraries(binary: Path) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", binary], text=True)
    paths = [Path(place).resolve() for place in re.findall(r"=> (/.*) \(0x", listing)]
    return {path.name.partition(".")[0]: path for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unpacked", type=Path, help="the wheel's folder, after auditwheel")
    parser.add_argument("library", type=Path, help="libpumice.so as it was built")
    options = parser.parse_args()
    originals = _needed_libraries(options.library)
    (information,) = options.unpacked.glob("*.dist-info")
    for bundled in sorted(options.unpacked.glob("pumice.libs/*")):
        name = bundled.name.partition(".")[0].rpartition("-")[0]  # auditwheel appends a hash
        licences = _conda_licences(originals[name]) or _debian_licences(originals[name])
        if not licences:
            print(f"pumice: found no licence of {originals[name]}; add it before you share the wheel", file=sys.stderr)
        for licence in licences:
            folder = information / "licenses" / name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(licence, folder / licence.name)


if __name__ == "__main__":
    main()
