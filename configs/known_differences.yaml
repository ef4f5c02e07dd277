notebook: notebooks/known_differences.ipynb
parameters:
  subject: paddle
  reference: torch
  old_release: paddle@3.0.0
