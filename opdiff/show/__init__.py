"""Present a record: text, HTML, plots, Markdown, scripts."""
