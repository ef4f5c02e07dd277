# The public names. `__init__.py` reads this list, and imports each on first use.

from .cases.case import Case as Case
from .comparing import compare as compare
from .errors import NoTwin as NoTwin
from .errors import OpdiffError as OpdiffError
from .fix.patched import patched as patched
from .loading import load as load
from .notebook.magic import load_ipython_extension as load_ipython_extension
from .notebook.narrate import claim as claim
from .notebook.narrate import curves as curves
from .notebook.narrate import overview as overview
from .notebook.publish import publish as publish
from .notebook.publish import require as require
from .ops.inputs import Between as Between
from .ops.inputs import Index as Index
from .ops.inputs import Within as Within
from .ops.table import twin as twin
from .results.check import check as check
from .results.result import Result as Result
from .search.accuracy import accuracy_map as accuracy_map
from .search.catalogue import catalogue as catalogue
from .search.history import history as history
from .search.probe.probe import probe as probe
from .sweeps.sweep import sweep as sweep

__version__: str
from .models.check import check_model as check_model
from .models.check import trace as trace
from .recording.calls import record as record
from .sides.recorded import Recorded as Recorded
