notebook: notebooks/second_derivatives.ipynb
parameters:
  subject: paddle
  reference: torch
  old_releases: [paddle@3.0.0]
