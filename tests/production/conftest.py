import pytest

from tests.support.fake_executable import FakeExecutable
from tests.support.shared_tokenizers import shared_tokenizers  # noqa: F401


@pytest.fixture
def vllm(tmp_path):
    return FakeExecutable(tmp_path)
