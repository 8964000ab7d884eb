"""Where each of dl4py's classes lives in Java, and the keys that break the naming rule."""

import importlib
import pkgutil

# `settings` first: it declares the fields that layers share.
for _name in "settings", *(module.name for module in pkgutil.iter_modules(__path__)):
    importlib.import_module(f"{__name__}.{_name}")
