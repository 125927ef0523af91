"""Paths and credentials."""
