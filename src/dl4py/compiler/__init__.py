"""From a simplified function to the steps of a program. Internal.

patterns → autodiff → decompose → fusion → lowering → memory
"""
