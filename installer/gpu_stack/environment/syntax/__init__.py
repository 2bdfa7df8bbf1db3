"""One module for each language that the variables are written in."""
