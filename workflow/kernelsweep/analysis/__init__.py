"""Analysis of result rows: speed-ups, findings, recommendations, the dataset and run comparison."""
