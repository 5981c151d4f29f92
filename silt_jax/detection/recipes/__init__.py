"""Recipes for label tuning, each one object in one file."""
