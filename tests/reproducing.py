"""Run generated scripts and tests in an interpreter that has no opdiff."""

import os
import pickle
import subprocess

DRIVER = """
import contextlib, io, pathlib, pickle, runpy, sys, unittest
sys.modules["opdiff"] = None
outcomes = {}
for path in pathlib.Path().glob("*.py"):
    if path.stem.startswith("test"):
        (case,) = [value for name, value in runpy.run_path(path.name).items() if name.startswith("Test")]
        ran = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
        outcomes[path.stem] = "passes" if ran.wasSuccessful() else "fails" if ran.failures else ran.errors[0][1]
        continue
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        scope = runpy.run_path(path.name, run_name="__main__")
    outcomes[path.stem] = {"printed": printed.getvalue()}
    for name in ("run_paddle", "run_torch"):
        with contextlib.suppress(Exception):
            outcomes[path.stem][name] = {k: scope["to_numpy"](v) for k, v in scope[name]().items() if v is not None}
pathlib.Path("outcomes").write_bytes(pickle.dumps(outcomes))
"""


def outcomes(python, folder, files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text, "utf-8")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    subprocess.run([python, "-c", DRIVER], cwd=folder, check=True, env=os.environ | threads)
    return pickle.loads((folder / "outcomes").read_bytes())
