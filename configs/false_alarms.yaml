notebook: notebooks/false_alarms.ipynb
parameters:
  subject: paddle
  reference: torch
