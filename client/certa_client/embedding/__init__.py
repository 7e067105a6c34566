"""Embeds rows and query text in the client, for vector indexes that name a model."""

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
