"""The docs and the examples run, and imports point one way."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import liefm
from liefm.cli import main

ROOT = Path(__file__).parents[1]
LAYERS = [
    "checks",
    "files",
    "formulas",
    "codegen",
    "kernels",
    "geometry",
    "fusion",
    "spaces",
    "interop",
    "solvers",
    "nn",
    "flows",
    "data",
    "plot",
    "paper",
    "cli",
    "__main__",
]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path, monkeypatch):
    """A page's snippets share their variables. Long runs are cut short."""
    if re.search(r"(?m)^import roma", page.read_text()):
        pytest.importorskip("roma")
        pytest.importorskip("flow_matching")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    code = re.sub(r"\d+(_000)+", "300", re.sub(r"steps=\d+_000", "steps=3", code))
    exec(compile(code, page.name, "exec"), scope := {"__name__": "snippet"})
    assert "torch" in scope


def test_the_readmes_commands_need_only_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shell = "".join(re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text()))
    commands = re.findall(r"(?m)^liefm (.+)", shell)
    for command in commands:
        assert main([*shlex.split(command.replace("10000", "100")), "--steps=2"]) == 0
    assert len(commands) >= 3
    assert (tmp_path / "samples.csv").read_text().startswith("phi [deg],psi [deg]\n")


# The others have tests of their results.
EXAMPLES = [ROOT / "examples" / name for name in ("coupling_flow.py", "five_sphere.py")]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_examples(path, tmp_path, monkeypatch):
    if "import zuko" in path.read_text():
        pytest.importorskip("zuko")
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(str(path))["main"](steps=3, samples=24)
    assert all(abs(value) < float("inf") for value in results.values())


def test_imports_point_one_way():
    package = Path(liefm.__file__).parent
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if layer == "__init__" or not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for name in (
                f"{node.module}.{a.name}" if isinstance(node, ast.ImportFrom) else a.name
                for a in node.names
            ):
                top, _, rest = name.partition(".")
                if top == "liefm" and rest:
                    assert LAYERS.index(rest.split(".")[0]) <= LAYERS.index(layer), (path, name)
                elif layer in ("formulas", "codegen"):
                    assert top in sys.stdlib_module_names, (path, name)


def test_first_use_inside_a_compiled_function_and_no_triton_for_cpu_tensors():
    program = """
import sys, liefm, torch
compiled = torch.compile(lambda v: liefm.so3.exp(v), fullgraph=True, backend="eager")
assert torch.equal(compiled(torch.zeros(3)), torch.eye(3))
"""
    quiet = (
        "import sys, liefm; liefm.Flow(liefm.sphere).sample(1); assert 'triton' not in sys.modules"
    )
    for code in (program, quiet):
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0
