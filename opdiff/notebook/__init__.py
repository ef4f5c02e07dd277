"""What notebooks need: the cell magic, checked sentences, and reports made with papermill."""
