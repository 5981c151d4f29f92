"""Readers for the files of annotation tools, one module for each."""
