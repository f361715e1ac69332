"""The checks behind `verify`, and what they report."""
