"""What the manual points to exists, and its lists are complete."""

import re
import tomllib

import pytest

from gateway.apis.registry import ENDPOINTS
from tests.manual.pages import PAGES, README, commands, prose_of, text_of
from tests.support.vocabulary import ROOT

DOCS = ROOT / "docs"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^\]]+\]\(docs/([\w-]+\.md)\) \|", text_of(README), re.M)
    assert sorted(listed) == sorted(page.name for page in DOCS.glob("*.md"))


def test_make_targets_exist():
    makefiles = [ROOT / "Makefile", *ROOT.glob("make/*.mk")]
    targets = {target for file in makefiles for target in re.findall(r"^([\w-]+):", file.read_text(), re.M)}
    named = {arguments[0] for _, arguments in commands("make")}
    named |= {target for page in PAGES for target in re.findall(r"`make ([\w-]+)", prose_of(page))}
    assert "run" in named
    assert named - targets == set()


def test_the_api_page_lists_every_route():
    routes = re.findall(r"`(?:GET |POST )?(/[\w/]+)", text_of(DOCS / "api.md"))
    assert [endpoint.path for endpoint in ENDPOINTS if endpoint.path not in routes] == []


def test_the_table_of_packages_follows_the_import_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = [re.findall(r"\w+", layer) for layer in reversed(contracts[0]["layers"])]
    level = {name: n for n, layer in enumerate(layers) for name in layer}
    table = text_of(DOCS / "architecture.md").partition("## Packages")[2]
    listed = re.findall(r"`(\w+)(?:\.py)?`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))
    assert sorted(listed) == sorted(level)
    assert listed == sorted(listed, key=level.get)


def test_the_files_that_the_architecture_page_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", prose_of(DOCS / "architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / "gateway" / path).exists()] == []
