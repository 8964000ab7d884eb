"""Layers, losses and activations that only models from Keras need. DL4J has no such classes."""
