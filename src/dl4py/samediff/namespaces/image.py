"""`sd.image`: resizing, colours and boxes."""

from dl4py.samediff.namespaces.generated import GeneratedImage


class SDImage(GeneratedImage):
    """`sd.image`: resizing, colours and boxes. Images are [batch, height, width, channels]."""
