"""Starts real servers and Weir itself, for the tests and the benchmarks."""
