"""scripts/with-vulkan-validation, which the other tests rely on to report misuse of Vulkan."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pumice
from support import ROOT

# Makes and destroys an instance for each argument, which is the sType of its VkInstanceCreateInfo. The right one is 1.
MAKE_INSTANCES = """
import ctypes, sys
vulkan = ctypes.CDLL("libvulkan.so.1")
for structure_type in sys.argv[1:]:
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance((ctypes.c_uint32 * 16)(int(structure_type)), None, ctypes.byref(instance)) == 0:
        vulkan.vkDestroyInstance(instance, None)
"""


def validate(*command, **environment):
    command = [ROOT / "scripts" / "with-vulkan-validation", *command]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@pytest.mark.skipif("PUMICE_VALIDATION_LOG" not in os.environ, reason="not run by scripts/with-vulkan-validation")
def test_the_layer_is_loaded_beside_pytorch():
    with pumice.load(ROOT / "examples" / "demo" / "digits.pt2", device="vulkan"):
        assert "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()


def test_right_use_passes():
    done = validate(sys.executable, "-c", MAKE_INSTANCES, "1")
    assert done.returncode == 0, done.stderr


def test_misuse_fails_even_when_a_clean_instance_follows():
    done = validate(sys.executable, "-c", MAKE_INSTANCES, "0", "1")
    assert done.returncode == 1
    assert "VUID-VkInstanceCreateInfo-sType-sType" in done.stderr


def test_the_status_of_the_command_is_kept():
    assert validate("sh", "-c", "exit 7").returncode == 7


def test_a_missing_driver_or_layer_fails(tmp_path):
    done = validate("true", PUMICE_VULKAN_PREFIX=str(tmp_path))
    assert done.returncode == 1
    assert "lavapipe is not installed" in done.stderr

    drivers = tmp_path / "share" / "vulkan" / "icd.d"
    drivers.mkdir(parents=True)
    (drivers / "lvp_icd.json").touch()
    done = validate("true", PUMICE_VULKAN_PREFIX=str(tmp_path))
    assert done.returncode == 1
    assert "the validation layer is not installed" in done.stderr
