notebook: notebooks/nan_loss.ipynb
parameters:
  sharpness: 15
