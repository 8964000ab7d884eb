import numpy as np
from support.namespaces import Call, each_call

X, Y = np.array([[-7, 100, 5]], "int8"), np.array([[1, 2, 3]], "int8")
CALLS = [
    Call("and_", X, Y, expected=np.bitwise_and),
    Call("or_", X, 8, expected=np.bitwise_or),
    Call("xor", X, [1, 2, 3], expected=X ^ Y),
    Call("bits_hamming_distance", X, Y, expected=np.unpackbits((X ^ Y).view("uint8")).sum()),
    Call("left_shift", X, Y, expected=np.left_shift),
    Call("right_shift", X, Y, expected=np.right_shift),
    Call("left_shift_cyclic", np.uint8([0b11000001]), 2, expected=[0b00000111]),
    Call("right_shift_cyclic", np.uint8([0b11000001]), 2, expected=[0b01110000]),
]


@each_call(CALLS)
def test_method(call):
    call.check("bitwise")
