"""SQL predicates, turned into the set of rows that pass them.

literals lifts the values out of the text; syntax reads the shape that is left into a template;
comparisons fills that in as predicates, over the keys of scales; evaluation finds their rows, most
often in a column_index; masking applies deletions and caches the result. A new filter
of simple ranges needs no mask: the kernel of a search takes its conditions, as restrictions.
"""

from certa_core.filter.masking import row_mask

__all__ = ["row_mask"]
