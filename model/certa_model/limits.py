"""Stated limits, set above real use. Past one, a request is refused before any work is done."""

MAX_K = 10_000
MAX_BATCH_QUERIES = 10_000
# The sum of k over a batch, which bounds the memory of its results.
MAX_BATCH_HITS = 2_000_000
MAX_QUERY_CHARACTERS = 16_384
MAX_QUERY_WORDS = 1_024
# Over all the clauses and fields of a nested query.
MAX_TOTAL_WORDS = 8_192
MAX_CLAUSES = 1_024
MAX_NESTING = 20
MAX_HYBRID_LEGS = 16
MAX_EXPANSIONS = 1_024
MAX_SLOP = 1_024
# Keeps every boosted score finite in float32.
MAX_BOOST = 1e9
MAX_FILTER_CHARACTERS = 65_536
# The items of one list parameter of a filter.
MAX_FILTER_VALUES = 100_000
# A LIKE pattern other than a plain prefix, whose work grows with its length.
MAX_PATTERN_CHARACTERS = 1_024
MAX_FACET_SIZE = 10_000
# The text of one column, over the hits of one query, that is read again to highlight or explain.
MAX_HIGHLIGHTED_BYTES = 32 << 20
# The length of `select`, `highlight` or `facets`.
MAX_NAMED_COLUMNS = 4_096
MAX_DIMENSIONS = 8_192
MAX_MESSAGE_BYTES = 256 << 20
MAX_NAME_CHARACTERS = 128
MAX_COLUMNS = 4_096
MAX_ROW_BYTES = 128 << 20
MAX_GET_KEYS = 2_000_000
# Null columns take no bytes, so a message's size does not bound its rows.
MAX_MESSAGE_ROWS = 16_000_000
# Rows times columns in one message of plain values, each of which is a message of its own.
MAX_PLAIN_CELLS = 1_000_000

# How long the snapshot that a cursor reads is kept after the page that gave the cursor.
CURSOR_SECONDS = 300

# `certa loadtest` keeps a record of every call, and must end by itself.
MAX_LOADTEST_BLOCK_SECONDS = 3_600
MAX_LOADTEST_RATE = 100_000

# The most of a process's cache that may go to filtering, sorting and counting facets.
COLUMN_INDEX_BYTES = 512 << 20
FILTER_BITMAP_BYTES = 32 << 20
