"""The public interface keeps to its record, so users' programs and scripts keep working."""

import re
import shutil
import types

import pytest

from compatibility.c_facts import header_facts
from compatibility.python_facts import package_facts
from compatibility.record import breaks, current_facts, recorded_facts
from support import BUILD, ROOT


def test_every_recorded_fact_still_holds():
    recorded = recorded_facts()
    kinds = {"header", "symbol", "function", "struct", "member", "constant", "command", "name", "call", "file"}
    assert {fact.split()[0] for fact in recorded} == kinds
    assert breaks(recorded, current_facts(BUILD)) == []


def test_no_declaration_escapes_the_record():
    facts = header_facts(ROOT / "include")
    headers = "".join(path.read_text() for path in (ROOT / "include").iterdir())
    for kind, pattern in (("function", r"^PM_API "), ("struct", r"^typedef struct \w+ \{")):
        assert sum(fact.startswith(kind) for fact in facts) == len(re.findall(pattern, headers, re.MULTILINE))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("PM_API void pm_context_release(pm_context *context);", "", "function pm_context_release"),
        ("size_t pm_dtype_size(pm_dtype dtype)", "size_t pm_dtype_size(int dtype)", "function pm_dtype_size"),
        ("size_t pm_dtype_size(pm_dtype dtype)", "size_t pm_dtype_size(pm_dtype renamed)", None),
        ("PM_INT8 = 2,", "PM_INT8 = 12,", "constant PM_INT8"),
        ("PM_INT8 = 2,", "PM_INT8 = 2, PM_NEW_TYPE = 99,", None),
        ("int input_count, output_count;", "int output_count, input_count;", "pm_custom_call.input_count"),
        ("bool (*requested)(void *user);", "int (*requested)(void *user);", "pm_cancel.requested"),
        ("} pm_asset;", "void *added; } pm_asset;", "struct pm_asset"),
        ("} pm_profile_options;", "void *added; } pm_profile_options;", None),
        ("  bool trace;", "bool trace, added;", "inside the"),
    ],
)
def test_a_changed_header_is_judged(tmp_path, old, new, problem):
    shutil.copytree(ROOT / "include", tmp_path, dirs_exist_ok=True)
    before, text = header_facts(tmp_path), (tmp_path / "pumice.h").read_text()
    assert old in text
    (tmp_path / "pumice.h").write_text(text.replace(old, new))
    found = breaks(before, header_facts(tmp_path))
    assert any(problem in line for line in found) if problem else found == []


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda source, size=1, more=2, *, device="auto", other=None: None, True),
        (lambda source=None, size=1, *, device="auto": None, True),
        (lambda path, size=1, *, device="auto": None, False),
        (lambda source, *, size=1, device="auto": None, False),
        (lambda source, size=1, *, device="cpu": None, False),
        (lambda source, size=1, *, device="auto", needed: None, False),
        (lambda source, size=1: None, False),
    ],
)
def test_changed_arguments_are_judged(changed, compatible):
    def facts(function):
        return package_facts(types.SimpleNamespace(__all__=["load"], load=function))

    assert (breaks(facts(lambda source, size=1, *, device="auto": None), facts(changed)) == []) == compatible
