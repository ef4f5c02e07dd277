notebook: notebooks/last_bits.ipynb
parameters:
  subject: paddle
  reference: torch
