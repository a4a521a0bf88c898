"""The pages of the README and the manual, with their code blocks and links."""

import re
from dataclasses import dataclass
from pathlib import Path

from .server import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE_URL = "redis://127.0.0.1:6379"


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    code: str
    output: str | None
    """What the page says that it prints."""
    original: Path | None
    """The file that it is a copy of."""

    @property
    def name(self):
        return f"{self.page.stem.lower().replace('-', '_')}_{self.line}"


def blocks(page, language):
    text = page.read_text()
    found = []
    for each in re.finditer(rf"(?ms)^(?:<!-- (\S+) -->\n)?```{language}\n(.*?)^```$", text):
        after = re.split(rf"(?m)^(?:##|```{language}$)", text[each.end() :])[0]
        output = re.search(r"(?s)prints:\n\n```text\n(.*?)```", after)
        line = text.count("\n", 0, each.start(2))
        found.append(Block(page, line, each[2], output and output[1], each[1] and ROOT / each[1]))
    return found


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def links(page):
    """Each link within the project, as a path and an anchor that may be empty."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """The anchors that GitHub makes of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
