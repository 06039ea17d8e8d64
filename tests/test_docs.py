"""The docs' links lead somewhere, and the commands that they show exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from grpo_trace.causes import CAUSES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return True
    return bool(anchor) and anchor not in anchors_of(target)


def help_of(*command):
    program = Path(sys.executable).with_name("grpo-trace")
    return subprocess.run([program, *command, "--help"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if is_broken(page, link)] == []


def test_pages_that_the_code_and_deployment_files_name_exist():
    search = ["git", "grep", "-Iho", r"\bdocs/[a-z/-]*\.md", "--", ":!*.md", ":!tests/data"]
    named = subprocess.run(search, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_ignore_takes_exactly_the_documented_causes():
    tables = (ROOT / "docs" / "findings.md").read_text().partition("## Causes")[2]
    assert set(re.findall(r"^\| `(\w+)`", tables, re.MULTILINE)) == CAUSES, "see agent/grpo_trace/causes.py"


def test_the_reference_lists_exactly_the_commands_and_their_options():
    overview = help_of()
    options_table = REFERENCE.partition("## Options")[2].partition("\n## ")[0]
    documented = {"": set(re.findall(r"^\| `(--[\w-]+)", options_table, re.MULTILINE))}
    for name, usage in re.findall(r"^\| `grpo-trace (\w+)(.*?)` \|", REFERENCE, re.MULTILINE):
        documented[name] = {"--lang", *re.findall(r"(?<![\w-])--?\w[\w-]*", usage)}

    real = {}
    for name in ["", *re.findall(r"^ +grpo-trace (\w+)", overview, re.MULTILINE)]:
        text = help_of(name) if name else overview
        real[name] = set(re.findall(r"^  (--?\w[\w-]*)", text.partition("Options:")[2], re.MULTILINE)) - {
            "-h",
            "--version",
        }
    assert documented == real
