"""Finds and scores the matches of a bound query, one algorithm per file."""
