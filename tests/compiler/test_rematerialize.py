import torch
from support.oracle import check, executor, needs_kernels, normal

from dl4py import ops
from dl4py.compiler import rematerialize
from dl4py.ops.elementwise import Unary, erf_gelu
from dl4py.ops.layer_norm import LayerNorm

pytestmark = needs_kernels
ARRAYS = {"x": normal(300, 21), "up": normal(21, 67), "down": normal(67, 21) * 0.1}


def blocks(x, up, down):
    for _ in range(4):
        x = x + erf_gelu(LayerNorm(1e-5)(x, None, None) @ up) @ down
    return x


def test_it_takes_less_memory_for_the_same_bits(monkeypatch):
    def step():
        compiled = executor(blocks, ARRAYS, "float32")
        gradients = compiled.gradients({}, "loss", [*ARRAYS]).gradients
        [plan] = compiled._program._plans.values()
        return gradients, plan._latest[1].arena_size

    kept, larger = step()
    monkeypatch.setattr(rematerialize, "LEAST_ELEMENTS", 1)
    again, smaller = step()
    assert smaller < 0.8 * larger
    assert all(torch.equal(again[name], kept[name]) for name in ARRAYS)


def test_what_a_tape_of_autograd_points_into_is_kept(monkeypatch):
    def build(x, up, down):
        return blocks(ops.linear(Unary("atan")(erf_gelu(x @ up)), down), up, down)

    monkeypatch.setattr(rematerialize, "LEAST_ELEMENTS", 1)
    assert "PyTorch" in check(build, **ARRAYS)
