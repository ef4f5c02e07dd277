notebook: notebooks/float16_dump.ipynb
parameters:
  reference: torch
  dtype: float16
  accumulator: float16
