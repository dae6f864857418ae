"""Makes chalicelib/tickwork importable as `tickwork`, which is all that the Lambda zip has of it.

Putting this folder on sys.path instead would let a module such as email.py shadow the standard library.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

if "tickwork" not in sys.modules and (_spec := PathFinder.find_spec("tickwork", __path__)) and _spec.loader:
    sys.modules["tickwork"] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["tickwork"])
