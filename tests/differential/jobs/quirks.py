"""Rank N calls the function that argument N names, such as `exceptions.chained`."""

import os
import sys

import exceptions  # noqa: F401
import processes  # noqa: F401
import shared_helper  # noqa: F401
import signals  # noqa: F401
import streams  # noqa: F401
import watched  # noqa: F401

if __name__ == "__main__":
    name = sys.argv[1 + int(os.environ["RANK"])]
    print(name)
    module, function = name.split(".")
    getattr(globals()[module], function)()
