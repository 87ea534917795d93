"""Makes real vLLM write chosen tokens, to stand in for models that are too large to run.

Runs in vLLM's environment. As a program it gives a tokenizer folder tiny random weights; as
`--logits-processors scripted_model:Scripted` it steers sampling. All that follows sampling is vLLM's own code.
"""

import json
import sys
from pathlib import Path

import torch
from scripting import next_token, script_by_rule
from tokenizers import Tokenizer
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor


class Scripted(AdapterLogitsProcessor):
    def __init__(self, vllm_config, device, is_pin_memory):
        super().__init__(vllm_config, device, is_pin_memory)
        self._folder = Path(vllm_config.model_config.model)
        self._tokenizer = Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        texts = self._tokenizer.decode_batch([[n] for n in range(self._tokenizer.get_vocab_size())], False)
        # Where a grammar rules the script out, closing brackets and stops come first and blanks last, so that
        # random weights reach an end.
        self._bias = torch.tensor([_bias(text) for text in texts])

    def is_argmax_invariant(self):
        return False

    def new_req_logits_processor(self, params):
        script = (params.extra_args or {}).get("script")
        stops = list(params.all_stop_token_ids)

        def steer(prompt, output, logits):
            nonlocal script
            if script is None:
                rules = [rule for file in self._folder.glob("rules/*.json") for rule in json.loads(file.read_text())]
                script = script_by_rule(rules, self._tokenizer.decode(prompt, False))
            if script:
                logits += self._bias
                logits[stops] += 200
                logits[next_token(script, prompt, len(output))] += 10_000
            return logits

        return steer


def _bias(text):
    return -100.0 if not text.strip() else 100.0 if text in ('"', "}", "]") else 0.0


def write_weights(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(1)
    size = Tokenizer.from_file(f"{folder}/tokenizer.json").get_vocab_size()
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=size, max_position_embeddings=32768, bos_token_id=0, eos_token_id=0, **shape)
    LlamaForCausalLM(config).save_pretrained(folder)


if __name__ == "__main__":
    write_weights(sys.argv[1])
