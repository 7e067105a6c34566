"""Puts the engine on the wire, or hands it to a program that embeds it."""
