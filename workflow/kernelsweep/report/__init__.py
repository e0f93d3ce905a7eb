"""Reports: terminal, Markdown, HTML and exports."""
