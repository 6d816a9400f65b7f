"""The documentation pages, and their code examples."""

import re

from testing.support.helpers import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def extract_examples(page, language="python"):
    """Return the text of each `language` code block on `page`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def save_named_examples(page, directory):
    """Write to `directory` each example whose first line is a comment with a file name."""
    for text in extract_examples(page) + extract_examples(page, "yaml"):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (directory / name[1]).write_text(text)
