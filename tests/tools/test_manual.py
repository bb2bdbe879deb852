"""The manual's links lead somewhere."""

import re
import unittest

from harness import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "examples/README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


class Manual(unittest.TestCase):
    def test_each_link_names_a_file_and_one_heading(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", re.sub(r"`[^`]*`", "", prose_of(page))
            ):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertEqual(anchors_of(target).count(anchor), 1)

    def test_the_readme_lists_every_page(self):
        readme = (ROOT / "README.md").read_text()
        self.assertEqual(
            [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme], []
        )
