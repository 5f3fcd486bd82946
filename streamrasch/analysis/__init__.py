"""Measuring how good labels are: scores, baselines, and a simulated crowd."""
