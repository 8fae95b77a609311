"""The mathematics, as scalar code that imports the standard library only.

Each formula is traced once by `liefm.codegen`, which derives every back end and gradient from it.
"""
