"""Run the examples in the manual."""

import re
import shlex
from pathlib import Path

from slidekin.cli.main import cli

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run_examples(page):
    """Run the ``sh`` and ``python`` blocks of ``page`` in order, in the working directory.

    Return the global variables that the Python blocks define.
    """
    text = (DOCS / page).read_text(encoding="utf-8")
    namespace, blocks = {}, re.findall(r"```(sh|python)\n(.*?)```", text, re.S)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            assert cli(shlex.split(line)[1:], standalone_mode=False) == 0, line
    return namespace
