"""The installed header and libraries, from a program outside the build."""

import shlex
import subprocess

import pytest

from support import BUILD, ROOT

DEMO = ROOT / "examples/demo"


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_pkg_config_gives_all_that_a_program_needs(tmp_path, static):
    subprocess.check_call(["cmake", "--install", BUILD, "--prefix", tmp_path])
    (description,) = tmp_path.rglob("pumice.pc")
    query = ["pkg-config", "--cflags", "--libs", *(["--static"] if static else []), description]
    flags = subprocess.check_output(query, text=True)
    if static:
        flags = flags.replace("-lpumice", "-l:libpumice.a")
    else:
        flags += shlex.quote(f"-Wl,-rpath,{description.parents[1]}")
    program = tmp_path / "app"
    subprocess.check_call(["cc", ROOT / "examples/embed.c", "-o", program, *shlex.split(flags)])
    output = subprocess.check_output([program, DEMO / "digits.pt2", DEMO / "digit.npy"], text=True)
    assert f"class:   {(DEMO / 'digit.txt').read_text().strip()}\n" in output
