"""The backends: transformers, vLLM, and OpenAI-compatible servers."""
