"""Sphinx settings. ``make docs`` builds the site, and fails on any warning."""

import sys
from pathlib import Path

from slidekin import __version__

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = html_title = "slidekin"
release = __version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "generated_reference",
]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 3
# Smart quotes would turn the two hyphens of an option in a help text into a dash.
smartquotes = False
default_role = "literal"

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
add_module_names = False
toc_object_entries_show_parents = "hide"

# Furo ships its own scripts and styles, and uses system fonts.
html_theme = "furo"
html_favicon = "../src/slidekin/server/static/logo.svg"
html_show_copyright = False
html_copy_source = False
