"""Whole programs: capture their launches, choose substitutes, and run them with those."""
