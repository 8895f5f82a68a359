"""Flax backbones, classification heads and accessors for their variables.

Flax derives a submodule's name from its class (`Conv_0`, `Block_1`). These names and the parameter
names are checkpoint keys, and they seed the initialisation: renaming one changes both.
"""
