import re

from gateway.core.names import Change
from tests.support.vocabulary import ROOT


def test_the_manual_explains_every_change_and_no_other():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "changes.md").read_text(), re.M)
    assert sorted(listed) == sorted(Change)
