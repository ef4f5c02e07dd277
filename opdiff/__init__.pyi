# The public names. `__init__.py` reads this list, and imports each on first use.

from .api.catalogue import catalogue as catalogue
from .api.check import check as check
from .api.compare import compare as compare
from .api.load import load as load
from .api.magic import load_ipython_extension as load_ipython_extension
from .api.narrate import claim as claim
from .api.narrate import curves as curves
from .api.narrate import overview as overview
from .api.patched import patched as patched
from .api.publish import publish as publish
from .api.publish import require as require
from .api.result import Result as Result
from .api.search import accuracy_map as accuracy_map
from .api.search import history as history
from .api.search import probe as probe
from .api.sweep import sweep as sweep
from .cases.case import Case as Case
from .errors import NoTwin as NoTwin
from .errors import OpdiffError as OpdiffError
from .ops.inputs import Between as Between
from .ops.inputs import Index as Index
from .ops.inputs import Within as Within
from .ops.table import twin as twin

__version__: str
from .models.check import check_model as check_model
from .models.recording import record as record
from .sides.recorded import Recorded as Recorded
