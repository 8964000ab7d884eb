import numpy as np
import pytest
from support.cases import each_variant

pytestmark = pytest.mark.whole_model


@each_variant(lambda variant: True)
def test_a_layer_that_is_said_to_keep_rows_apart_does(variant):
    net = variant.network()
    data = variant.data(net)
    whole = net.output(data.features, features_mask=data.features_mask)
    call = net._runner.unlabelled(data.features, data.features_mask)
    if net._runner.keeps_rows_apart(call, net.outputs):
        for name, rows in net.output(data, batch_size=1).items():
            np.testing.assert_allclose(rows, whole[name], atol=1e-9)
