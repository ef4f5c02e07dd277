"""What is said, as blocks, and how it looks in a terminal, in HTML and in Markdown, in English or Chinese."""
