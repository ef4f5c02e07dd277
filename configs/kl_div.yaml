notebook: notebooks/kl_div.ipynb
parameters:
  subject: paddle
  reference: torch
  # On a machine with an Ascend NPU and torch_npu:
  # npu: torch:npu
