notebook: notebooks/rmsprop.ipynb
parameters:
  epsilon: 1.0e-6
  steps: 5
