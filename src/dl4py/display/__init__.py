"""Tables, charts and diagrams. Names come from strangers' files, so here they are only text."""
