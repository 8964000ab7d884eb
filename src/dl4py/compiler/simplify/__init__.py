"""The first pass: a graph for given results and feeds, pruned, folded and in canonical form."""
