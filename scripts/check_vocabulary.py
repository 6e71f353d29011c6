"""Check Python identifiers against the rules in ``vocabulary.toml``.

Usage: ``python scripts/check_vocabulary.py [PATH...]``. It reports each definition whose name has
a banned word, and each function whose name does not start with a verb. Names that are only used,
such as a library's attributes and keywords, are not checked.
"""

import ast
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_PATHS = ("benchmarks", "docs", "hatch_build.py", "scripts", "src", "tests")
RULES = tomllib.loads(Path(__file__).with_name("vocabulary.toml").read_text(encoding="utf-8"))
VERBS = frozenset(RULES["verbs"].split())
LIBRARY_NAMES = frozenset(RULES["library_names"].split())

type Function = ast.FunctionDef | ast.AsyncFunctionDef


def split_words(name: str) -> list[str]:
    """Split a snake_case or CamelCase ``name`` into lowercase words, without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def check_name(name: str) -> Iterator[str]:
    """Yield a message for each banned word in ``name``, or if all of ``name`` is banned."""
    normalized_name = "_".join(split_words(name))
    if replacement := RULES["banned_names"].get(normalized_name):
        yield f"{name} is vague; use {replacement}"
    padded_name = f"_{normalized_name}_"
    for phrase in RULES["allowed_phrases"]:
        padded_name = padded_name.replace(f"_{phrase}_", "_")
    for word in padded_name.split("_"):
        banned_words = RULES["banned_words"]
        if replacement := banned_words.get(word) or banned_words.get(word.removesuffix("s")):
            yield f"{name} contains {word!r}; use {replacement}"


def check_verb(function: Function) -> Iterator[str]:
    """Yield a message if ``function`` is not exempt and its name does not start with a verb."""
    name = function.name
    if name in LIBRARY_NAMES or name.startswith(("__", "pytest_")):
        return
    for decorator in function.decorator_list:
        decorator_name = ast.unparse(getattr(decorator, "func", decorator))
        if any(fnmatchcase(decorator_name, pattern) for pattern in RULES["exempt_decorators"]):
            return
    words = split_words(name)
    if words and not VERBS.intersection({words[0], re.sub("ise$", "ize", words[0])}):
        yield f"function {name} does not start with a verb"


def iter_definitions(node: ast.AST, scope: str) -> Iterator[tuple[ast.AST, str, str]]:
    """Yield the node, name and qualified name of each definition below ``node``.

    ``scope`` is the prefix of the qualified names: ``module:``, ``module:Class.`` or, inside a
    function, ``module:function(``. Parameters and local variables are both ``function(name)``.
    """
    for child in ast.iter_child_nodes(node):
        child_scope = scope
        match child:
            case ast.ClassDef(name=name):
                yield child, name, scope + name
                child_scope = f"{scope}{name}."
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield child, name, scope + name
                child_scope = f"{scope}{name}("
            case ast.Attribute(attr=name, value=ast.Name(id="self"), ctx=ast.Store()):
                yield child, name, f"{scope.rpartition('.')[0]}.{name}"
            case (
                ast.arg(arg=name)
                | ast.Name(id=name, ctx=ast.Store())
                | ast.ExceptHandler(name=str(name))
                | ast.alias(asname=str(name))
            ):
                yield child, name, scope + name + ")" * scope.endswith("(")
        yield from iter_definitions(child, child_scope)


def check_file(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line number and message of each violation in the Python file at ``path``."""
    module_name = ".".join(path.resolve().with_suffix("").parts).removesuffix(".__init__")
    yield from ((1, message) for message in check_name(module_name.rpartition(".")[2]))
    tree = ast.parse(path.read_bytes(), path)
    for node, name, qualified_name in iter_definitions(tree, f"{module_name}:"):
        messages = list(check_name(name))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            messages += check_verb(node)
        if messages and not is_public(qualified_name):
            yield from ((node.lineno, message) for message in messages)


def is_public(qualified_name: str) -> bool:
    """Return whether ``qualified_name`` ends with one of the patterns in ``public_names``."""
    return any(fnmatchcase(qualified_name, f"*.{pattern}") for pattern in RULES["public_names"])


def main() -> int:
    roots = [Path(argument) for argument in sys.argv[1:]] or [ROOT / name for name in DEFAULT_PATHS]
    violation_count = 0
    for root in roots:
        for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            for line_number, message in sorted(set(check_file(path))):
                print(f"{os.path.relpath(path)}:{line_number}: {message}")
                violation_count += 1
    if violation_count:
        print(f"Violations of scripts/vocabulary.toml: {violation_count}", file=sys.stderr)
    return int(violation_count > 0)


if __name__ == "__main__":
    sys.exit(main())
