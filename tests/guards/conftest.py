import pytest


@pytest.fixture
def in_turn(fake):
    """Has the fake write the next of these outputs for each request, and the last for all further ones."""

    def write(*outputs):
        waiting = list(outputs)

        async def complete(request, body):
            fake.script = waiting.pop(0) if waiting[1:] else waiting[0]
            return await fake.complete(request, body)

        fake.handlers["/v1/completions"] = complete

    return write
