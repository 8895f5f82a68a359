"""One module per command, each with the documented Python function of that name.

A workflow opens runs and data, calls the algorithms in the layers below, and returns the result.
"""
