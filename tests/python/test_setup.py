"""scripts/setup-conda, in a copy of the scripts and with a stand-in for the conda client."""

import os
import shutil
import subprocess

import pytest

from support import ROOT

CLIENT = """#!/bin/sh
echo call >>calls
mkdir -p .deps/conda/include/glslang
exit "$CLIENT_STATUS"
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    client = tmp_path / "micromamba"
    client.write_text(CLIENT)
    client.chmod(0o755)
    return tmp_path


def set_up(project, *, client_status=0, system_is_recent=False):
    """Returns the messages, and how often the client has been called so far."""
    environment = os.environ | {
        "PATH": f"{project}:{os.environ['PATH']}",
        "CC": "true" if system_is_recent else "false",
        "CLIENT_STATUS": str(client_status),
    }
    done = subprocess.run([project / "scripts/setup-conda"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    calls = project / "calls"
    return done.stderr, calls.read_text().count("call") if calls.exists() else 0


def test_a_recent_system_needs_nothing(project):
    assert set_up(project, system_is_recent=True) == ("", 0)


def test_a_finished_install_is_kept(project):
    set_up(project)
    assert set_up(project) == ("", 1)
    assert (project / ".deps/conda").is_dir()


def test_an_unfinished_install_is_made_again(project):
    (project / ".deps/conda/partial").mkdir(parents=True)
    _, calls = set_up(project)
    assert calls == 1
    assert not (project / ".deps/conda/partial").exists()


def test_a_failure_falls_back_to_the_system_until_its_log_is_deleted(project):
    for _ in range(2):
        messages, calls = set_up(project, client_status=1)
        assert "building with the system's glslang" in messages
        assert calls == 1
        assert not (project / ".deps/conda").exists()
    (project / ".deps/conda-failure.log").unlink()
    set_up(project)
    assert (project / ".deps/conda").is_dir()
