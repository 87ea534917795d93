from tests.support.shared_tokenizers import shared_tokenizers  # noqa: F401
