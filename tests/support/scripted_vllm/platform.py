import os

from vllm.platforms.cpu import CpuPlatform


class ScriptedPlatform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        """The CPU platform's own version asks for Triton."""
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"  # a fresh interpreter would double the time to start
        vllm_config.parallel_config.distributed_executor_backend = "scripted_vllm.executor.ScriptedExecutor"
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def import_kernels(cls):
        pass

    def is_sleep_mode_available(self):
        return True
