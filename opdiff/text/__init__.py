"""Reports as blocks, and their output for a terminal, HTML and Markdown, in English or Chinese."""
