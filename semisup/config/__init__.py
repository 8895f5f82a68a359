"""Loads and validates configs, and builds the components that a config describes."""
