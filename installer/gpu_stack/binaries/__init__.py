"""Reads ELF and PE files of any system, without loading them."""
