"""The manual's links lead somewhere, and its list of the keys of `status` is whole."""

import re
from pathlib import Path

import pytest

from thrust_rl_core.v1.admin_pb2 import MemberStatus, SimulatorStatus, Status

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_key_of_status_is_explained():
    explained = set(re.findall(r"`(\w+)`", (ROOT / "docs/status.md").read_text(encoding="utf-8")))
    keys = {
        field.name for each in (Status, SimulatorStatus, MemberStatus) for field in each.DESCRIPTOR.fields
    }
    assert keys - explained == set()
