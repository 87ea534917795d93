"""Made-up checkpoints of the families that vLLM renders in code, for the scripted vLLM."""

import json
import subprocess

from gateway.checkpoint.ranked import TIKTOKEN, ranked_definition
from gateway.checkpoint.sentencepiece import SENTENCEPIECE, sentencepiece_definition
from tests.support import vocabulary
from tests.support.real_vllm import standin_python, write_model_config

_HARMONYS_RANKS = """
import base64, openai_harmony
encoding = openai_harmony.load_harmony_encoding("HarmonyGptOss")
for n in range(199998):
    print(base64.b64encode(bytes(encoding._inner.decode_bytes([n]))).decode(), n)
"""
_HARMONYS_MARKERS = {199998: "startoftext", 199999: "endoftext", 200002: "return", 200003: "constrain"}
_HARMONYS_MARKERS |= {200005: "channel", 200006: "start", 200007: "end", 200008: "message", 200012: "call"}
_TRAIN_SENTENCEPIECE = """
import sys, sentencepiece
sentencepiece.SentencePieceTrainer.train(
    input=sys.argv[1], model_prefix="tokenizer", vocab_size=1000, model_type="bpe", byte_fallback=True, minloglevel=2,
    control_symbols=[f"<ctrl{n}>" for n in (0, 1, 2, 3, 4, 100)], add_dummy_prefix=False,
    remove_extra_whitespaces=False, normalization_rule_name="identity",
)
"""
# Like the real checkpoint, this one brings the code that writes its prompts. Its syntax is that of vLLM's parser.
_QWEN4_ENCODER = """
import json
from transformers import PreTrainedTokenizerFast


class Encoder(PreTrainedTokenizerFast):
    def apply_chat_template(self, conversation, tools=None, add_generation_prompt=True, enable_thinking=True, **_):
        text = f"<|im_start|>system\\n{json.dumps(tools)}<|im_end|>\\n" if tools else ""
        for message in conversation:
            text += f"<|im_start|>{message['role']}\\n"
            if message["role"] == "assistant":
                text += f"<think>\\n{message.get('reasoning') or ''}\\n</think>\\n\\n"
            content = message.get("content") or ""
            text += content if isinstance(content, str) else "".join(part["text"] for part in content)
            for call in message.get("tool_calls") or ():
                text += f"<tool_call>\\n<function={call['function']['name']}>\\n"
                for key, value in call["function"]["arguments"].items():
                    value = value if isinstance(value, str) else json.dumps(value)
                    text += f"<parameter={key}>\\n{value}\\n</parameter>\\n"
                text += "</function>\\n</tool_call>"
            text += "<|im_end|>\\n"
        if add_generation_prompt:
            text += "<|im_start|>assistant\\n<think>\\n" + ("" if enable_thinking else "\\n</think>\\n\\n")
        return self.encode(text, add_special_tokens=False)
"""


def _run_beside_vllm(code, *arguments, cwd=None):
    return subprocess.run(
        [standin_python(), "-c", code, *arguments], cwd=cwd, check=True, stdout=subprocess.PIPE
    ).stdout


def write_gpt_oss(folder, template):
    """With Harmony's own vocabulary, since vLLM's renderer and parser use no other."""
    (ranks := folder / TIKTOKEN).write_bytes(_run_beside_vllm(_HARMONYS_RANKS))
    markers = {str(n): {"content": f"<|{name}|>", "special": True} for n, name in _HARMONYS_MARKERS.items()}
    (folder / "tokenizer.json").write_text(ranked_definition(ranks, markers))
    ranks.unlink()
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|return|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [200002, 199999, 200012]}))
    (folder / "chat_template.jinja").write_text(template)
    return write_model_config(folder, architectures=["GptOssForCausalLM"], model_type="gpt_oss", eos_token_id=200002)


def write_ergo(folder):
    """Serve it with `--tokenizer-mode ergo`."""
    _run_beside_vllm(_TRAIN_SENTENCEPIECE, vocabulary.ROOT / "docs" / "architecture.md", cwd=folder)
    (folder / "scripted-tokenizer.json").write_text(sentencepiece_definition((folder / SENTENCEPIECE).read_bytes()))
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 1000, "eos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 32768}))
    return folder


def write_qwen4(folder):
    """Serve it with `--tokenizer-mode qwen4 --trust-remote-code`."""
    write_model_config(vocabulary.write_checkpoint(folder, None), eos_token_id=2)
    (folder / "encoder.py").write_text(_QWEN4_ENCODER)
    config = {"auto_map": {"AutoTokenizer": [None, "encoder.Encoder"]}, "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "Encoder"}))
    return folder
