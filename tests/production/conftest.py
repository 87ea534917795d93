import pytest

from tests.support.fake_executable import FakeExecutable


@pytest.fixture
def vllm(tmp_path):
    return FakeExecutable(tmp_path)
