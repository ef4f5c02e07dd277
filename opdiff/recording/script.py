"""Record a script in a process of its own, so that nothing it does can reach the check.

That process pickles each call before it runs it, and the whole recording at the end. After a crash, the calls are left.
"""

import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress

from opdiff.recording.graph import RecordedCall, Recording
from opdiff.recording.recorder import Recorder
from opdiff.sides.worker.intercept import OURS
from opdiff.text.phrases import say


def record_script(arguments: Sequence[str], memory: int, stdout: int | None) -> Recording:
    with tempfile.TemporaryFile() as journal:
        command = [sys.executable, "-m", __name__, str(journal.fileno()), str(memory), *arguments]
        process = subprocess.Popen(command, stdout=stdout, pass_fds=[journal.fileno()])
        with suppress(KeyboardInterrupt):  # it ends the script, and what ran until then is checked
            process.wait()
        status, recording, reader = process.wait(), Recording(), pickle.Unpickler(journal)
        journal.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):
            while not isinstance(entry := reader.load(), Recording):
                recording.calls.append(RecordedCall(*entry))
            return entry
    reason = say(
        "The script ended abruptly, with status {status}, so its gradients were lost.", status=status
    )
    recording.omit("not-recorded", os.path.basename(arguments[0]), reason, "crash" if status < 0 else None)
    return recording


def _main(descriptor: str, memory: str, *arguments: str) -> None:
    def write(entry: object) -> None:
        if os.getpid() == process:
            writer.dump(entry)  # which writes an array only once
            journal.flush()

    def announce(call: RecordedCall) -> None:
        if call.framework == "paddle":
            sys.modules["paddle"].disable_signal_handler()  # it turns some crashes into deadlocks
        write((call.bare, call.layer, call.line, [-1], call.device, call.code))

    sys.argv, process = list(arguments), os.getpid()
    sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
    with open(int(descriptor), "wb") as journal:
        writer, recorder = pickle.Pickler(journal), Recorder(int(memory), False, announce)
        try:
            with recorder.running():
                runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
        except Exception as error:
            told = traceback.TracebackException.from_exception(error)
            told.stack[:] = [x for x in told.stack if not x.filename.startswith((OURS, "<frozen"))]
            print(*told.format(), sep="", end="", file=sys.stderr)
        finally:
            write(recorder.recording)


if __name__ == "__main__":
    _main(*sys.argv[1:])
