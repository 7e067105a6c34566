"""`certa loadtest`: puts a server under load, checks its answers and reports what it measured."""
