"""`sd.cnn`: convolution and pooling."""

from dl4py.samediff.namespaces.generated import GeneratedCNN


class SDCNN(GeneratedCNN):
    """`sd.cnn`: convolution and pooling.

    The mode "valid" pads both sides by `padding`. "same" pads to ceil(size / stride) outputs. As
    in DL4J, the stride is 1 unless it is set, for pooling too.
    """
