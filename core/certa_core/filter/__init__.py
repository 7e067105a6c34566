"""SQL predicates, turned into the set of rows that pass them.

literals lifts the values out of the text; syntax reads the shape that is left into a template;
comparisons fills that in as predicates, over the keys of scales; evaluation finds their rows, most
often in a column_index; masking applies deletions and caches the result. A text search
under a new filter of simple ranges needs no mask: its kernel reads sorted_rows itself.
"""

from certa_core.filter.masking import row_mask

__all__ = ["row_mask"]
