"""Recommenders, which rank items for users."""
