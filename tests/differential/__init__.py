"""Whatever finishes under a hand-typed torchrun finishes in the same way under ddplaunch.

cases.py is the list, and jobs/ holds its scripts. To add a quirk, add a function to a module that
jobs/quirks.py imports.
"""
