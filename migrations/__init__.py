"""Brings what older releases stored up to date, and refuses what newer ones stored."""
