notebook: notebooks/gather.ipynb
parameters:
  subject: paddle@3.0.0
  reference: torch
  new_release: paddle
