"""Packing: one thread does the work of 2 to 16 neighbouring work-items of a converted kernel."""
