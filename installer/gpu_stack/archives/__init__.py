"""Turns every archive format into one stream of checked members."""
