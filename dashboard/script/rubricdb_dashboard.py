from importlib import import_module

import_module("rubricdb.dashboard.frame").show()
