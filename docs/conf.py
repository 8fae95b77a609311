"""Sphinx's settings. `make docs` builds the site from the Markdown pages and the docstrings."""

import inspect
import re
import shutil
import sys
import textwrap
from pathlib import Path

from sphinx.ext.napoleon import Config, GoogleDocstring
from sphinx.util import logging

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

import public  # noqa: E402

project = html_title = "liefm"
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = html_show_sourcelink = html_use_index = False
# The source folder is the repository, so that links work here as they do in a clone.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/reference/*.rst"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
default_role = "code"
add_module_names = smartquotes = False
toc_object_entries_show_parents = "hide"


def _escaped(found):
    """Code in backticks stays as it is, but needs a break before a letter, as in "`pull`s"."""
    code, letter, mark = found.groups()
    return f"\\{mark}" if mark else code + f"\\ {letter}" * bool(letter)


def _text(docstring):
    """A docstring as reStructuredText, in which the star of `(..., *shape)` is no markup."""
    prose, examples = re.split(r"(?m)^(?=Examples?:|>>>)|\Z", docstring, maxsplit=1)
    prose = re.sub(r"(`[^`]*`)(\w?)|([*|])", _escaped, prose)
    return str(GoogleDocstring(prose + examples, Config(napoleon_use_ivar=True)))


def _directive(kind, head, body):
    return f".. py:{kind}:: {head}\n\n{textwrap.indent(body, '   ')}\n\n"


def _signature(call):
    """With no types, as the docstring gives the shapes."""
    parameters = inspect.signature(call).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def _described(entry):
    text = re.sub(r"(?m)^Attributes:\n(?: +.+\n?)+", "", inspect.getdoc(entry.value) or "")
    if inspect.isroutine(entry.value):
        return _directive("function", entry.name + _signature(entry.value), _text(text))
    is_class, body, calls = inspect.isclass(entry.value), _text(text) + "\n\n", entry.calls()
    prefix = "" if is_class else re.sub(r"\(.*", "", entry.name) + "."
    for name, words in entry.attributes().items():
        body += _directive("attribute", prefix + name, _text(words)) * (name not in calls)
    for name, call in calls.items():
        head = ("method", prefix + name + _signature(call)) if callable(call) else None
        words = inspect.getdoc(call) or entry.attributes().get(name, "")
        body += _directive(*head or ("property", prefix + name), _text(words))
    return _directive("class", entry.name + _signature(entry.value), body) if is_class else body


def _write_reference(app):
    for name in public.undocumented():
        logging.getLogger(__name__).warning("%s has no docstring", name)
    folder, files = HERE / "reference", []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for title, entries in public.pages().items():
        files.append(re.sub(r"\W+", "_", title).strip("_") + "_" * title[0].isupper())
        module = title if title.startswith("liefm") else "liefm"
        text = f"{title}\n{'=' * len(title)}\n\n.. py:currentmodule:: {module}\n\n"
        if module != "liefm":
            text += _text(inspect.getdoc(sys.modules[module])) + "\n\n"
        (folder / f"{files[-1]}.rst").write_text(text + "".join(map(_described, entries)), "utf-8")
    app.reference_pages = [f"docs/reference/{name}" for name in files]


def _add_contents(app, name, source):
    """The sidebar has the pages in the order of the README's table, and then the reference."""
    if name != root_doc:
        return
    manual = [*re.findall(r"(?m)^\| \[.*?\]\((.*?)\.md\)", source[0]), "CHANGELOG"]
    for caption, pages in (("Manual", manual), ("Reference", app.reference_pages)):
        lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def _add_front_page(app, error):
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", _write_reference)
    app.connect("source-read", _add_contents)
    app.connect("build-finished", _add_front_page)
