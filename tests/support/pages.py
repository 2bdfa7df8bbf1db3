"""Reads the examples out of a page of the manual."""

import re
from typing import NamedTuple

from tests.support.real import CHECKOUT


class Example(NamedTuple):
    section: str
    language: str
    text: str

    @property
    def file(self):
        """The name in a first line such as `# site.yml`."""
        named = re.match(r"# (\S+)\n", self.text)
        return named and named[1]


def page_text(page):
    return (CHECKOUT / "docs" / f"{page}.md").read_text("utf-8")


def examples(page):
    found, section = [], ""
    for match in re.finditer(r"^##? ([^\n]+)|^```(\w*)\n(.*?)^```", page_text(page), re.MULTILINE | re.DOTALL):
        if match[1]:
            section = match[1]
        else:
            found.append(Example(section, match[2], match[3]))
    return found
