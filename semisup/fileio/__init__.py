"""Atomic writes, file locks, and CSV and workbook tables."""
