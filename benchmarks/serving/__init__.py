"""What a query costs the server, beside OpenSearch, and how the server bears overload."""
