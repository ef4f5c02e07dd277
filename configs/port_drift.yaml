notebook: notebooks/port_drift.ipynb
parameters:
  steps: 40
