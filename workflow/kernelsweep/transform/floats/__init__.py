"""The floating-point pass: find alias classes, assign types, then rewrite declarations and expressions."""
