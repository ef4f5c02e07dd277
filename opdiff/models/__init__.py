"""Check a ported model against its original. This runs in the user's process, on their objects.

1. `model.py` and its two adapters turn a model into plain data. `tracer.py` runs it, and gives a `Trace`.
   From here on, the original is only that trace, which `trace.py` can save.
2. `pairing.py` pairs the layers and the weights. `port.py` holds the result.
3. `alignment.py` runs the port once, and replaces each tensor that enters or leaves a paired layer by the
   original's. What a layer computes then depends on its own code alone.
4. `trial.py` gives a pair of layers to the judge, unless `recording.screening` shows that they agree.
5. `diagnosis.py` finds the cause by changing the port, with the fixes of `fixes.py`.
6. `check.py` has these steps in order. `optimizers.py` compares the optimizers' updates.
"""
