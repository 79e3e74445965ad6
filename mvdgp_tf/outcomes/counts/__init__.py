"""Whole numbers from 0, such as admissions in a year."""
