"""A fake vLLM that has a chat endpoint too, in which faults can be planted."""

import json

import jinja2
from aiohttp import web

from tests.support import vocabulary


class Chat:
    def __init__(self, fake, template):
        self.template = template
        self.added_bos = []  # by the tokenizer, to a text that asks for special tokens
        self.chat_adds_bos = False
        self.wraps_text = False
        self.end_ids = []  # besides <|endoftext|>
        self._fake = fake
        fake.tokens_per_chunk = 4
        fake.handlers |= {"/v1/chat/completions": self._chat, "/tokenize": self._tokenize}

    async def _tokenize(self, request, body):
        if "prompt" not in body:
            return refuse("no chat is rendered here, so that it is verify that finds a planted fault")
        bos = self.added_bos if body.get("add_special_tokens", True) else []
        return web.json_response({"tokens": bos + vocabulary.encode(body["prompt"])})

    async def _chat(self, request, body):
        if body.get("tools") and body.get("tool_choice") != "none":
            return refuse('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        for message in body["messages"]:
            if self.wraps_text and message["role"] != "tool":
                message["content"] = [{"type": "text", "text": message["content"]}]
            for call in message.get("tool_calls", ()):
                call["function"] = {
                    "arguments": json.loads(call["function"]["arguments"]),
                    "name": call["function"]["name"],
                }
        variables = {"add_generation_prompt": True, "bos_token": "<bos>", "raise_exception": _raise}
        try:
            text = jinja2.Template(self.template).render(variables | body | body.get("chat_template_kwargs", {}))
        except ValueError as error:
            return refuse(str(error))
        prompt = (self.added_bos if self.chat_adds_bos else []) + vocabulary.encode(text)
        ids, reason = self._fake.generate(prompt, {"stop_token_ids": self.end_ids} | body)
        special = {token.id for token in vocabulary.tokenizer().added.values() if token.special}
        message = {"content": vocabulary.decode([n for n in ids if n not in special])}
        choice = {"message": message, "token_ids": ids, "finish_reason": reason}
        return web.json_response({"choices": [choice], "prompt_token_ids": prompt})


def refuse(message):
    return web.json_response({"error": {"message": message, "code": 400}}, status=400)


def _raise(message):
    raise ValueError(message)
