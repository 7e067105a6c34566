"""Certa beside its peers. README.md says how to build the data and run each benchmark."""
