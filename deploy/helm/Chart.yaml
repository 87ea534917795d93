apiVersion: v2
name: vllm-gateway
description: A gateway in front of vLLM that makes any chat model work with any OpenAI client
type: application
version: 0.2.0
appVersion: 0.1.0
keywords: [vllm, llm, openai, gateway]
