"""`sd.rnn`: recurrent cells and layers."""

from dl4py.samediff.namespaces.generated import GeneratedRNN


class SDRNN(GeneratedRNN):
    """`sd.rnn`: recurrent cells and layers.

    Layouts are spelt with N (batch), T (time) and S (features). A clip of 0 is no limit.
    """
