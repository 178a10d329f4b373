"""From a question to token ids and back: templates, thinking dialects, passes and readouts."""
