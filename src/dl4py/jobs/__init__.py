"""Whole jobs in one call. Internal but for `dl4py.finetune` and `dl4py.convert`."""
