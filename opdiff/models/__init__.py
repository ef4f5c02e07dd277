"""From a model to calls and layers that the judge can take. This runs in the user's process, on their objects.

`record()` is `recording.py`. `intercept.py` stands between Paddle and its operators, and `recorder.py` copies each call.

`check_model()` is `check.py`, and `comparison.py` has its steps:

1. `port.py` pairs the layers (`pairing.py`) and the weights (`weights.py`). `conversion.py` finds wrong weights.
2. `tracing.py` runs each model whole. A call of a layer is a `Visit`, and a tensor at its edge is a `Seen`.
3. `joints.py` lines the two runs up. A pair of visits is a `Joint`, and a pair of tensors a `Wire`.
4. `parts.py` runs one joint's own code alone, as a `Part`, and `gaps.py` measures how far apart the sides are.
5. `examination.py` asks why. `causes.py`, `settings.py`, `arguments.py`, `operators.py` and `batch_norm.py` answer.
6. `precision.py` repeats that in 16 bits, and `optimizers.py` compares the updates of `steppers.py`.

`model.py` is what they need of a framework. Both tools end in `findings.py`, `report.py` and `plot.py`.
"""
