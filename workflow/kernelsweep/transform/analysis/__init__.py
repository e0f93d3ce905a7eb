"""Program analyses that the passes share."""
