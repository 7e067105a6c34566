"""Builds the benchmark data. ../README.md says what each set is and whom to credit."""
