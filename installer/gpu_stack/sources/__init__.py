"""The places that hold the archives: their mirrors, their addresses, and what they list."""
