"""Databases that hold a journal."""
