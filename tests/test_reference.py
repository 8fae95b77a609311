"""Every public name is documented, for `help` and for editors, and every example is right."""

import doctest
import math
import re
import sys
from pathlib import Path

import public
import pytest
import torch

import liefm
from liefm.geometry import Space

ROOT = Path(__file__).parents[1]
NUMBER = re.compile(r"(?<![\w.])-?\d+\.\d*(?:e[-+]?\d+)?")
BUILT_IN = {
    entry.name: entry.value
    for entries in public.pages().values()
    for entry in entries
    if isinstance(entry.value, Space)
}


def examples():
    """Each once, though many groups show the same."""
    found = {}
    for name, text in public.docstrings():
        if parsed := doctest.DocTestParser().get_examples(text or ""):
            found.setdefault(tuple(example.source for example in parsed), (name, parsed))
    return dict(found.values())


class UpToRounding(doctest.OutputChecker):
    """Another processor may print 1.0000 for 1., or -3e-08 for 0."""

    def check_output(self, want, got, flags):
        wanted, found = (list(map(float, NUMBER.findall(text))) for text in (want, got))
        want, got = ("".join(NUMBER.sub("#", text).split()) for text in (want, got))
        return want == got and found == pytest.approx(wanted, abs=2e-4)


def test_every_public_name_is_documented():
    assert not public.undocumented()


@pytest.mark.parametrize(("name", "lines"), examples().items(), ids=list(examples()))
def test_examples(name, lines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {name: getattr(liefm, name) for name in liefm.__all__}
    scope |= {"liefm": liefm, "torch": torch, "math": math, "Path": Path}
    runner = doctest.DocTestRunner(UpToRounding(), verbose=False)
    assert not runner.run(doctest.DocTest(lines, scope, name, None, None, None)).failed


def public_names(space):
    return {name for name in dir(space) if not name.startswith("_")}


@pytest.mark.parametrize("name", BUILT_IN)
def test_completion_lists_only_what_the_manual_has(name):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("ops.md", "spaces.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    assert not public_names(BUILT_IN[name]) - words


def test_help_gives_a_groups_own_shapes():
    assert "g (..., 4, 4) -> (..., 6, 6)" in liefm.se3.adjoint.__doc__


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_editor_sees_the_same_calls_without_running_anything(name, monkeypatch):
    jedi = pytest.importorskip("jedi")
    # Jedi cannot read through the loader of an editable install, so it is given the folder.
    finders = [finder for finder in sys.meta_path if "ScikitBuild" not in type(finder).__name__]
    monkeypatch.setattr(sys, "meta_path", finders)
    script = jedi.Script(
        f"import liefm\nliefm.{name}.",
        project=jedi.Project(ROOT, sys_path=[str(ROOT)]),
        environment=jedi.InterpreterEnvironment(),
    )
    seen = {found.name: found for found in script.complete() if not found.name.startswith("_")}
    assert set(seen) == public_names(BUILT_IN[name])
    calls = (call for call in seen if callable(getattr(BUILT_IN[name], call)))
    assert not [call for call in calls if not seen[call].docstring(raw=True)]
