"""`sd.rnn`: recurrent cells and layers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dl4py.errors import ConfigurationError
from dl4py.library.rules.lstm_layer import Activation, Direction, Layout
from dl4py.library.rules.lstm_variants import BlockLayout
from dl4py.samediff.namespaces.namespace import Input, Names, Namespace
from dl4py.samediff.variable import SDVariable

_EVERY_STEP = np.int64(2**31 - 1)


class SDRNN(Namespace):
    """`sd.rnn`: recurrent cells and layers.

    Layouts are spelt with N (batch), T (time) and S (features). A clip of 0 is no limit.
    """

    def lstm_layer(
        self,
        x: Input,
        weights: Input,
        recurrent_weights: Input,
        bias: Input | None = None,
        *,
        lengths: Input | None = None,
        initial_h: Input | None = None,
        initial_c: Input | None = None,
        peepholes: Input | None = None,
        data_format: Layout = "TNS",
        direction: Direction = "forward",
        gate_activation: Activation = "sigmoid",
        cell_activation: Activation = "tanh",
        output_activation: Activation = "tanh",
        coefficients: Sequence[float] = (),
        cell_clip: float = 0.0,
        return_sequence: bool = True,
        return_last_h: bool = False,
        return_last_c: bool = False,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """An LSTM over whole sequences: those of (all h, last h, last c) that are asked for.

        The weights [in, 4·units], recurrent weights [units, 4·units] and bias [4·units] hold the
        input gate, forget gate, candidate and output gate; `peepholes` [3·units] the three gates.
        The directions "sum", "concat" and "extra_axis" run both ways, and then every weight and
        state has a first axis of 2. Steps past an example's length give 0; "backward" counts them
        from the end. `coefficients` has the alpha and beta of those activations that take them.
        """
        return self._ops(
            "lstmLayer",
            *(x, weights, recurrent_weights, bias, lengths, initial_h, initial_c, peepholes),
            names=names,
            data_format=data_format,
            direction=direction,
            gate_activation=gate_activation,
            cell_activation=cell_activation,
            output_activation=output_activation,
            cell_clip=cell_clip,
            coefficients=coefficients,
            has_bias=bias is not None,
            has_lengths=lengths is not None,
            has_initial_h=initial_h is not None,
            has_initial_c=initial_c is not None,
            has_peepholes=peepholes is not None,
            return_sequence=return_sequence,
            return_last_h=return_last_h,
            return_last_c=return_last_c,
        )

    def lstm_cell(
        self,
        x: Input,
        c: Input,
        h: Input,
        weights: Input,
        bias: Input,
        *,
        peepholes: Sequence[Input] | None = None,
        forget_bias: float = 0.0,
        cell_clip: float = 0.0,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """One step of TensorFlow's LSTMBlockCell: (i, new c, f, o, z, tanh of the new c, new h).

        The weights [in + units, 4·units] hold the input gate, candidate z, forget gate and output
        gate. `peepholes` are three vectors, for the input, forget and output gates.
        """
        return self._ops(
            "lstmBlockCell",
            *(x, c, h, weights, *_three(peepholes, bias), bias),
            names=names,
            use_peepholes=peepholes is not None,
            forget_bias=forget_bias,
            cell_clip=cell_clip,
        )

    def lstm_block(
        self,
        x: Input,
        c: Input,
        h: Input,
        weights: Input,
        bias: Input,
        *,
        peepholes: Sequence[Input] | None = None,
        data_format: BlockLayout = "TNS",
        forget_bias: float = 0.0,
        cell_clip: float = 0.0,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """`lstm_cell` over whole sequences, with its seven outputs for every step."""
        return self._ops(
            "lstmBlock",
            *(_EVERY_STEP, x, c, h, weights, *_three(peepholes, bias), bias),
            names=names,
            use_peepholes=peepholes is not None,
            data_format=data_format,
            forget_bias=forget_bias,
            cell_clip=cell_clip,
        )

    def gru_cell(
        self,
        x: Input,
        h: Input,
        gate_weights: Input,
        candidate_weights: Input,
        gate_bias: Input,
        candidate_bias: Input,
        *,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """One step of TensorFlow's GRUBlockCell: (reset gate, update gate, candidate, new h).

        The weights are [in + units, 2·units] and [in + units, units].
        """
        parameters = gate_weights, candidate_weights, gate_bias, candidate_bias
        return self._ops("gruCell", x, h, *parameters, names=names)

    def gru(
        self,
        x: Input,
        initial_h: Input,
        weights: Input,
        recurrent_weights: Input,
        bias: Input,
        *,
        name: str | None = None,
    ) -> SDVariable:
        """A GRU over [time, batch, in]: h for every step.

        The weights [in, 3·units], recurrent weights [units, 3·units] and bias hold the reset gate,
        update gate and candidate. Unlike in `gru_cell`, the reset comes after the product with h.
        """
        return self._op("gru", x, initial_h, weights, recurrent_weights, bias, name=name)

    def sru_cell(
        self, x: Input, c: Input, weights: Input, bias: Input, *, names: Names = None
    ) -> tuple[SDVariable, ...]:
        """One step of a simple recurrent unit: (h, new c).

        The weights [in, 3·in] hold the candidate, forget gate and reset gate; the bias the gates.
        """
        return self._ops("sruCell", x, c, weights, bias, names=names)

    def sru(
        self,
        x: Input,
        initial_c: Input,
        weights: Input,
        bias: Input,
        *,
        mask: Input | None = None,
        names: Names = None,
    ) -> tuple[SDVariable, ...]:
        """`sru_cell` over [batch, in, time], with weights [3·in, in]: (all h, all c).

        The mask [batch, in] scales the input of every step.
        """
        return self._ops("sru", x, weights, bias, initial_c, mask, names=names)


def _three(peepholes: Sequence[Input] | None, unused: Input) -> Sequence[Input]:
    """The op has three inputs for peepholes even where it reads none."""
    if peepholes is not None and len(peepholes) != 3:
        raise ConfigurationError(f"expected three peepholes, found {len(peepholes)}")
    return [unused] * 3 if peepholes is None else peepholes
