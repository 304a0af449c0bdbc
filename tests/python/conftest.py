import os
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--storages", default="", help="compare Vulkan models in each of these storages, between commas")
    parser.addoption("--precision", choices=["fp16"], help="compare Vulkan models in half, at an error of 1e-2")
    parser.addoption("--pum", action="store_true", help="compare models after they have been through a .pum file")


@pytest.fixture(scope="session", autouse=True)
def forced_options(pytestconfig):
    from support import forced  # only once its assertions are set to be rewritten

    forced["storages"] = [storage for storage in pytestconfig.getoption("storages").split(",") if storage]
    forced["precision"] = pytestconfig.getoption("precision")
    forced["pum"] = pytestconfig.getoption("pum")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache_dir(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's kernel cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUMICE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def same_random_inputs():
    """So that a failure can be reproduced, whichever tests ran before."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_validation_messages():
    """Fails a test during which the Vulkan validation layer wrote to the file named by PUMICE_VALIDATION_LOG."""
    path = os.environ.get("PUMICE_VALIDATION_LOG")

    def read_log():
        return Path(path).read_text(errors="replace") if path and Path(path).exists() else ""

    before = read_log()
    yield
    if messages := read_log().removeprefix(before).strip("\0 \n"):
        pytest.fail(f"the Vulkan validation layer reported:\n{messages[:4000]}", pytrace=False)
