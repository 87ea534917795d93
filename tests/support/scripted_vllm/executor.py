"""What vLLM's engine asks of its workers, answered without any."""

import dataclasses
import os
import time
from concurrent.futures import Future

import numpy as np
import torch
from scripted_vllm.model import Model, Sequence
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayout
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

# Seconds. A request's `vllm_xargs.pace` slows every step that it is part of.
_STEP = float(os.environ.get("SCRIPTED_PACE", "0.002"))
_EACH_TOKEN_READ = 20e-6
_CACHED_TOKENS = 2**19


class Worker:
    """A call that is not defined here has nothing to do."""

    def __init__(self, config):
        self._layer = {"block_size": config.cache_config.block_size, "num_kv_heads": 1, "head_size": 1}
        self._model = Model(config.model_config)
        self._sequences = {}
        self._scheduled = {}

    def get_supported_tasks(self):
        return ("generate",)

    def get_supported_kv_cache_layouts(self):
        return [layout.name for layout in KVCacheLayout]

    def get_kv_cache_layer_configs(self):
        """The scheduler keeps the books of a cache that is never allocated, so prefixes are found as usual."""
        return {"layer": FullAttentionManager.layer_config(AttentionSpec(**self._layer, dtype=torch.uint8))}

    def get_kv_cache_spec(self):
        """The same, as vLLM 0.32 asks for it."""
        from vllm.v1.kv_cache_interface import FullAttentionSpec

        return {"layer": FullAttentionSpec(**self._layer, dtype=torch.uint8)}

    def determine_available_memory(self):
        return 2 * _CACHED_TOKENS  # a byte for each key and each value

    def add_lora(self, _adapter):
        return True

    remove_lora = add_lora

    def execute_model(self, step):
        for name in step.finished_req_ids:
            self._sequences.pop(name, None)
        new, known = step.scheduled_new_reqs, step.scheduled_cached_reqs
        for request in new:
            if request.req_id not in self._sequences:  # else it was preempted
                self._sequences[request.req_id] = Sequence(
                    self._model, request.prompt_token_ids, request.sampling_params
                )
        computed = dict(zip(known.req_ids, known.num_computed_tokens, strict=True))
        computed |= {request.req_id: request.num_computed_tokens for request in new}
        self._scheduled = {name: computed[name] + count for name, count in step.num_scheduled_tokens.items()}
        if not self._scheduled:
            return _output([], [], None)
        pace = max(self._sequences[name].pace or _STEP for name in self._scheduled)
        time.sleep(pace + _EACH_TOKEN_READ * step.total_num_scheduled_tokens)
        return None  # the engine now computes the grammars' masks

    def sample_tokens(self, grammars):
        masks = (
            dict(zip(grammars.structured_output_request_ids, grammars.grammar_bitmask, strict=True)) if grammars else {}
        )
        sequences = {name: self._sequences[name] for name in self._scheduled}
        samples = [
            sequence.sample(masks.get(name)) if self._scheduled[name] >= len(sequence) else None
            for name, sequence in sequences.items()
        ]
        wanted = [sequence.params.logprobs for sequence in sequences.values() if sequence.params.logprobs is not None]
        tokens = [[sample.token] if sample else [] for sample in samples]
        return _output(list(sequences), tokens, _logprobs(samples, max(wanted)) if wanted else None)


def _logprobs(samples, count):
    """A row for each request: the sampled token, then the `count` best."""
    ids = np.zeros((len(samples), count + 1), dtype=int)
    values, ranks = np.zeros(ids.shape, dtype=np.float32), np.ones(len(samples), dtype=int)
    for row, sample in enumerate(samples):
        if sample:
            logprobs = torch.from_numpy(sample.logits).log_softmax(0)
            ids[row] = [sample.token, *logprobs.topk(count).indices.tolist()]
            values[row] = logprobs.numpy()[ids[row]]
            ranks[row] = (logprobs >= logprobs[sample.token]).sum()
    return LogprobsLists(ids, values, ranks)


def _output(names, tokens, logprobs):
    fields = {"req_ids": names, "sampled_token_ids": tokens, "logprobs": logprobs}
    if any(field.name == "req_id_to_index" for field in dataclasses.fields(ModelRunnerOutput)):  # vLLM 0.32
        fields["req_id_to_index"] = {name: n for n, name in enumerate(names)}
    return ModelRunnerOutput(**fields)


class ScriptedExecutor(Executor):
    def _init_executor(self):
        self._worker = Worker(self.vllm_config)

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        call = getattr(self._worker, method, None)
        return _as_asked([call(*args, **kwargs or {}) if call else None], non_block)

    def execute_model(self, scheduler_output, non_block=False):
        return _as_asked(self._worker.execute_model(scheduler_output), non_block)

    def sample_tokens(self, grammar_output, non_block=False):
        return _as_asked(self._worker.sample_tokens(grammar_output), non_block)

    def compile_or_warm_up_model(self):
        return []

    def check_health(self):
        pass


def _as_asked(result, non_block):
    if not non_block:
        return result
    future = Future()
    future.set_result(result)
    return future
