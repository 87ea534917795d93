"""Models and parsing with no server."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

from gateway.apis.chat.decode import decode_chat
from gateway.checkpoint.files import Checkpoint
from gateway.core.events import Answer, collect
from gateway.models.model import LoadedModel
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings, Settings
from gateway.vllm.server import ServerFacts
from tests.support import vocabulary

library = functools.cache(ProfileLibrary)


@functools.cache
def _tokenizer_file():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (folder / "tokenizer.json").write_text(vocabulary.definition())
    return folder / "tokenizer.json"


@functools.cache
def model_for(template=None, *, profile=None, bos="", eos="<|endoftext|>"):
    """A model with the shared vocabulary, and this chat template's source as its checkpoint's."""
    checkpoint = Checkpoint("test", _tokenizer_file(), template, named_tokens={"bos_token": bos, "eos_token": eos})
    return LoadedModel(["test"], checkpoint, vocabulary.tokenizer(), ModelSettings(profile=profile), library())


def plan_for(model, *, name="test", defaults=(), context_length=8192, grammar_start=None, **request):
    """The plan for a chat request, which by default holds one user message."""
    settings = Settings()
    turn = decode_chat({"messages": [{"role": "user", "content": "Hello."}]} | request, settings).turn
    server = ServerFacts(grammar_start=grammar_start)
    return make_plan(turn, ServedModel(name, name, model, context_length, tuple(defaults), server=server), settings)


def answer_of(events):
    answer = Answer()
    collect(events, [answer])
    return answer
