"""Searches, loads and merges on a Ray cluster. Nothing outside `certa serve --ray` imports this.

The server keeps all that it does on one machine, but for opening indexes and making large segments.
It has one actor on each node, which searches its share of the segments with the same code as one
process.
"""
