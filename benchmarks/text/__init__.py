"""Text search beside Lucene, Lance and Tantivy."""
