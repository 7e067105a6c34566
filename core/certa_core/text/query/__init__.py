"""Binds a query to one snapshot: its words, their expansions and their weights."""
