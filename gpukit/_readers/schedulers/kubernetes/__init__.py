"""Listings from kubectl."""
