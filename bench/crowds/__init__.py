"""Crowds whose truth is known, and the experiments on them that the benchmarks and the tests share."""
