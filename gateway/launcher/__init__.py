"""Starting and supervising `vllm serve`."""
