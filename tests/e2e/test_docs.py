"""The README and the pages under docs/ lead only to files and headings that exist."""

import re
from collections import Counter

import pytest
from harness import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, hyphens for spaces, and a number on each repeat."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        name = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{name}-{seen[name]}" if seen[name] else name
        seen[name] += 1


def local_links(page):
    """Each as it is written, the file that it names, and its anchor."""
    for link in re.findall(r"\]\((?!https?://)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in local_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_the_readme_leads_to_every_page():
    assert PAGES
    assert set(PAGES) - {target for _, target, _ in local_links(README)} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The pool (`src/cache`)\n## Same\n## Same\n```sh\n# comment [x](code.md)\n```\n"
        "[a](#the-pool-srccache) [b](a.md#same-1) `[c](span.md)` [d](gone.md) [e](#comment) [`f`](a.md#same-2)\n"
    )
    assert broken_links(page) == ["gone.md", "#comment", "a.md#same-2"]
