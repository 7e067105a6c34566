"""Turns text into terms, the same way for rows and for queries."""
