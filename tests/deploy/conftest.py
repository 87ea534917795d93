import os

import pytest

from tests.deploy.image import build_image

# `make test-deploy` installs the programs that these tests need, and names their folder.
collect_ignore_glob = [] if os.environ.get("DEPLOY_TOOLS") else ["test_*.py"]


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return build_image(tmp_path_factory.mktemp("image"))
