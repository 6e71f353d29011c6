"""Sphinx directives that generate reference pages from the installed package."""

import ast
import inspect
import json
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import get_original_bases
from typing import Any, get_args

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

PUBLIC_MODULES = (
    "slidekin",
    "slidekin.applications.cells",
    "slidekin.applications.mammograms",
    "slidekin.applications.neurons",
    "slidekin.evaluation.path24",
)
# A returned class from any other package is an implementation detail.
RESULT_PACKAGES = (
    "slidekin.applications",
    "slidekin.archive",
    "slidekin.core.errors",
    "slidekin.core.types",
    "slidekin.evaluation",
    "slidekin.training",
)
# Members of these standard classes are left out of the classes that derive from them.
STANDARD_BASES = "object, tuple, list, dict, Sequence, Mapping, BaseException"


def list_exports(module_name: str) -> dict[str, Any]:
    """Return a module's classes and functions: those in ``__all__``, or else its public ones."""
    module = import_module(module_name)
    names = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module_name
    ]
    return {name: value for name in names if callable(value := getattr(module, name))}


@cache
def import_type_checking_names(module_name: str) -> None:
    """Run a module's ``if TYPE_CHECKING`` imports, so that its annotations can be evaluated."""
    module = import_module(module_name)
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body), module_name, "exec"), vars(module))


def list_result_annotations(value: Any) -> list[Any]:
    """Return a function's return annotation, or those of a class's public fields and methods."""
    value = getattr(value, "fget", None) or getattr(value, "func", value)
    if not callable(value) or not str(getattr(value, "__module__", "")).startswith("slidekin."):
        return []
    import_type_checking_names(value.__module__)
    annotations = inspect.get_annotations(value)
    if not inspect.isclass(value):
        return [annotations.get("return")]
    # A generic base, such as Sequence[Hit], names the type of the items.
    results = [item for base in get_original_bases(value) for item in get_args(base)]
    results += [item for name, item in annotations.items() if not name.startswith("_")]
    for name, member in inspect.getmembers(value):
        if not name.startswith("_"):
            results += list_result_annotations(member)
    return results


def iter_public_classes(annotation: Any) -> Iterator[type]:
    """Yield the classes in ``annotation`` that belong to one of ``RESULT_PACKAGES``."""
    for argument in get_args(annotation):
        yield from iter_public_classes(argument)
    if inspect.isclass(annotation) and annotation.__module__.startswith(RESULT_PACKAGES):
        yield annotation


def find_result_types(exports: list[Any]) -> list[type]:
    """Return the classes, other than ``exports``, that they return directly or in a result."""
    result_types: set[type] = set()
    pending = list(exports)
    while pending:
        for annotation in list_result_annotations(pending.pop()):
            new_types = set(iter_public_classes(annotation)).difference(result_types, exports)
            result_types |= new_types
            pending += new_types
    return sorted(result_types, key=lambda value: (value.__name__, value.__module__))


def format_autodoc(module_name: str, name: str, value: Any) -> str:
    """Return the autodoc directive for the class or function ``value``."""
    if not inspect.isclass(value):
        return f".. autofunction:: {module_name}.{name}\n"
    return (
        f".. autoclass:: {module_name}.{name}\n"
        f"   :members:\n   :undoc-members:\n   :inherited-members: {STANDARD_BASES}\n"
    )


def format_section(title: str, blocks: list[str]) -> str:
    """Return a reStructuredText section that holds ``blocks``."""
    return "\n".join([f"{title}\n{'-' * len(title)}\n", *blocks])


class PythonApiDirective(SphinxDirective):
    """Document the exports of ``PUBLIC_MODULES``, and then the types that they return."""

    def run(self) -> list[nodes.Node]:
        sections, exports = [], []
        for module_name in PUBLIC_MODULES:
            members = list_exports(module_name)
            exports += members.values()
            blocks = [format_autodoc(module_name, *member) for member in members.items()]
            sections.append(format_section(module_name, blocks))
        blocks = [
            format_autodoc(value.__module__, value.__name__, value)
            for value in find_result_types(exports)
        ]
        sections.append(format_section("Result types", blocks))
        return self.parse_text_to_nodes("\n".join(sections), allow_section_headings=True)


class MethodTablesDirective(SphinxDirective):
    """Show the output of ``slidekin methods`` as one table for each kind of method."""

    def run(self) -> list[nodes.Node]:
        command = [sys.executable, "-m", "slidekin", "methods", "--json"]
        sections = []
        for kind, methods in json.loads(subprocess.check_output(command)).items():
            rows = (f"   * - ``{row['name']}``\n     - {row['summary']}\n" for row in methods)
            table = ".. list-table::\n   :header-rows: 1\n\n   * - Name\n     - Summary\n"
            sections.append(format_section(kind.capitalize(), [table + "".join(rows)]))
        return self.parse_text_to_nodes("\n".join(sections), allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("python-api", PythonApiDirective)
    app.add_directive("method-tables", MethodTablesDirective)
    return {"parallel_read_safe": True}
