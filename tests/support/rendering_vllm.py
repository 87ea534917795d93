"""Makes a fake vLLM run a checkpoint: it tokenizes, renders and answers with that checkpoint's own files."""

import json

import jinja2
from aiohttp import web

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from tests.support import vocabulary
from tests.support.fake_vllm import event, open_stream

ANSWER = "The capital of France is Paris."


def refusal(message, status=400):
    return web.json_response({"error": {"message": message, "code": status}}, status=status)


def swap_words(folder):
    """Gives the checkpoint another tokenizer, in which most words have each other's ids."""
    definition = json.loads(vocabulary.definition())
    ids = definition["model"]["vocab"]
    definition["model"]["vocab"] = {word: n ^ 1 if n >= 256 else n for word, n in ids.items()}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    return folder


class Running:
    """`prompts` has the text of each prompt that came as ids, and `chats` each chat request that was answered."""

    def __init__(self, fake, folder, *, template=None, version="0.32.0"):
        checkpoint = load_checkpoint(str(folder))
        self.tokenizer = load_tokenizer(checkpoint)
        self.template = template or checkpoint.template
        self.version = version
        self.default_arguments = {}
        self.has_tool_parser = False
        self.most_images = None  # if it tells a limit
        self.spells_markers = False  # and takes no template arguments, as vLLM's renderers in code may
        self.deltas = [{"content": ANSWER}]
        self.prompts, self.chats = [], []
        fake.handlers |= {
            "/version": self._version,
            "/tokenize": self._tokenize,
            "/detokenize": self._detokenize,
            "/v1/completions": self._complete,
            "/v1/chat/completions": self._chat,
        }

    async def _version(self, request, body):
        return web.json_response({"version": self.version})

    async def _tokenize(self, request, body):
        if "prompt" in body:
            text = body["prompt"]
            ids = vocabulary.encode(f"⟦{text}⟧") if self.spells_markers else self.tokenizer.encode(text)
            return web.json_response({"tokens": ids, "max_model_len": 777})
        if self.most_images is not None and json.dumps(body).count('"type": "image_url"') > self.most_images:
            return refusal(f"At most {self.most_images} image(s) may be provided in one prompt.")
        if not self.template:
            return refusal("you must provide a chat template")
        arguments = self.default_arguments | body.get("chat_template_kwargs", {})
        template = jinja2.Template(self.template, trim_blocks=True, lstrip_blocks=True)
        text = template.render({"add_generation_prompt": True} | body | arguments)
        return web.json_response({"tokens": self.tokenizer.encode(text)})

    async def _detokenize(self, request, body):
        return web.json_response({"prompt": self.tokenizer.decode(body["tokens"])})

    async def _complete(self, request, body):
        if not body.get("stream"):
            return refusal("It has no engine to probe.")
        self.prompts.append(self.tokenizer.decode(body["prompt"]))
        response = await open_stream(request)
        choice = {"index": 0, "token_ids": [*self.tokenizer.encode(ANSWER), 0], "finish_reason": "stop"}
        await response.write(event({"choices": [choice]}))
        return response

    async def _chat(self, request, body):
        if self.spells_markers and body.get("chat_template_kwargs") is not None:
            return refusal("chat_template is not supported for Mistral tokenizers.")
        if body.get("tool_choice") == "auto" and not self.has_tool_parser:
            return refusal('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        if body.get("tool_choice") == "required" and not self.has_tool_parser:
            return refusal('tool_choice="required" requires --tool-call-parser to be set')
        if not body.get("stream"):
            return web.json_response({"choices": []})
        self.chats.append(body)
        response = await open_stream(request)
        for delta in self.deltas:
            ids = self.tokenizer.encode(delta.get("content", "unknown markers"))
            await response.write(event({"choices": [{"index": 0, "delta": delta, "token_ids": ids}]}))
        await response.write(event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}))
        return response
