"""Benchmarks of what a search page needs: filters, Bool, Hybrid, pages, highlights and facets."""
