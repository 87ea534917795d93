"""One tokenizer for every family: SmolLM2's, with the families' markers added."""

import functools
import json
import re
import shutil
from pathlib import Path

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import Tokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]

SPECIAL = {
    "hyperclovax": "<|endofturn|> <|stop|>",
    "gemma": "<bos> <eos> <start_of_turn> <end_of_turn> <start_of_image>",
    "gemma4": '<|turn> <turn|> <|think|> <|channel> <channel|> <|"|> <|tool> <tool|> <|tool_call> <tool_call|> '
    "<|tool_response> <tool_response|>",
    "llama": "<|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|python_tag|> "
    "<|eom_id|> <|eot_id|>",
    "mistral": "<s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK] [TOOL_CALLS] [CALL_ID] "
    "[ARGS] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CONTENT]",
    "deepseek": "<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜>",
    "glm": "[gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|>",
    "harmony": "<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|>",
    "kimi": "<|im_system|> <|im_user|> <|im_assistant|> <|im_middle|> [EOS]",
    "minimax": "]~!b[ ]~b] [e~[",
    "exaone": "[|system|] [|user|] [|assistant|] [|tool|] [|endofturn|]",
}
# One token each, but not flagged special, as in the publishers' tokenizers.
ADDED = {
    "common": "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>",
    "glm": "<arg_key> </arg_key> <arg_value> </arg_value>",
    "deepseek": "<｜User｜> <｜Assistant｜> <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> "
    "<｜tool▁call▁end｜> <｜tool▁sep｜> <｜tool▁outputs▁begin｜> <｜tool▁outputs▁end｜> <｜tool▁output▁begin｜> "
    "<｜tool▁output▁end｜>",
    "kimi": "<|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_end|> "
    "<|tool_call_argument_begin|>",
    "minimax": "<minimax:tool_call> </minimax:tool_call>",
}


@functools.cache
def _base() -> str:
    return load_checkpoint(SMOLLM2).tokenizer_file.read_text("utf-8")


@functools.cache
def definition() -> str:
    """The text of tokenizer.json."""
    tokenizer = json.loads(_base())
    markers = [(text, kind is SPECIAL) for kind in (SPECIAL, ADDED) for text in " ".join(kind.values()).split()]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    for n, (text, special) in enumerate(markers, start=len(tokenizer["model"]["vocab"])):
        tokenizer["added_tokens"].append({"id": n, "content": text, "special": special, **flags})
    return json.dumps(tokenizer)


@functools.cache
def tokenizer() -> Tokenizer:
    return Tokenizer(definition())


@functools.cache
def _plain() -> Tokenizer:
    return Tokenizer(_base(), spells_special_tokens=True)


def encode(text):
    """Token ids. What stands between ⟦ and ⟧ is spelled in ordinary tokens, even if it is a marker."""
    pieces = re.split("⟦(.*?)⟧", text, flags=re.S)
    return [token for n, piece in enumerate(pieces) for token in (_plain() if n % 2 else tokenizer()).encode(piece)]


def decode(ids):
    return tokenizer().decode(ids)


def shipped_template(name):
    return (ROOT / "chat_templates" / f"{name}.jinja").read_text()


def write_checkpoint(folder, template, *, bos=None, eos="<|endoftext|>"):
    """A folder fit for --tokenizer."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "tokenizer.json").write_text(definition())
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos, "eos_token": eos}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if template:
        (folder / "chat_template.jinja").write_text(template)
    return folder
