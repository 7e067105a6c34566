"""One segment's inverted index: its format, how it is built and how it is read."""
