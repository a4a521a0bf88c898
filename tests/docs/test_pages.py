"""What the pages refer to is there."""

import re

import pytest

from harness.pages import PAGES, ROOT, anchors, blocks, links, prose

README = ROOT / "README.md"
LANGUAGES = ("python", "ts", "rust")
SOURCES = ("core/src/**/*.rs", "runtime/src/**/*.rs", "bindings-node/src/**/*.ts")
OTHERS = [ROOT / name for name in ("CONTRIBUTING.md", "CHANGELOG.md", "bench/README.md")]


@pytest.mark.parametrize("page", [*PAGES, *OTHERS], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken, broken


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {path for path, _ in links(README)} == {README}


def test_programs_that_are_copied_match_their_files():
    found = [block for page in PAGES for kind in LANGUAGES for block in blocks(page, kind)]
    copies = [block for block in found if block.original]
    assert copies
    for block in copies:
        assert block.code == block.original.read_text(), block.name


def test_troubleshooting_quotes_real_messages():
    """Any code span of three words or more is a message, with "…" where the source has a field."""
    section = prose(ROOT / "docs/guides/troubleshooting.md").split("## By error message")[1]
    messages = [span for span in re.findall(r"`(.+?)`", section) if span.count(" ") >= 2]
    files = [file for pattern in SOURCES for file in ROOT.glob(pattern)]
    source = re.sub(r"(?m)^\s*//.*|\\\n\s*", "", "".join(file.read_text() for file in files))
    source = re.sub(r"\$?\{[\w:?]*\}", "…", source)
    assert messages
    assert [message for message in messages if message not in source] == []
