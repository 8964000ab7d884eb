"""The machine's peak in float32 operations a second."""

import ctypes
import re
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers import threads

CHAINS, REPEATS = 12, 5_000_000  # enough independent sums to fill the pipelines, and few to spill


def _loop(lanes):
    """LLVM code for nothing but fused multiply-adds on registers."""
    vector, chains = f"<{lanes} x float>", range(CHAINS)
    fma = f"{vector} @llvm.fma.v{lanes}f32"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @spin(ptr %memory) {",
        "start:",
        *(f"%first{k} = load volatile {vector}, ptr %memory, align 4" for k in range(CHAINS + 1)),
        "br label %loop",
        "loop:",
        "%i = phi i64 [0, %start], [%next, %loop]",
        *(f"%x{k} = phi {vector} [%first{k}, %start], [%y{k}, %loop]" for k in chains),
        *(
            f"%y{k} = call {fma}({vector} %x{k}, {vector} %first{CHAINS}, {vector} %first{CHAINS})"
            for k in chains
        ),
        "%next = add i64 %i, 1",
        f"%more = icmp ult i64 %next, {REPEATS}",
        "br i1 %more, label %loop, label %end",
        "end:",
        *(f"store volatile {vector} %y{k}, ptr %memory, align 4" for k in chains),
        "ret void }",
    ]
    return "\n".join(lines)


def _of_processor(lanes):
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes)), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    buffers = [(ctypes.c_float * lanes)(*[0.5] * lanes) for _ in range(threads())]
    with ThreadPoolExecutor(len(buffers)) as pool:
        seconds = min(timeit.repeat(lambda: list(pool.map(spin, buffers)), number=1, repeat=20))
    return 2 * lanes * CHAINS * REPEATS * len(buffers) / seconds


def _of_gpu(device, size=8192):
    """A large matrix product, in TensorFloat-32 as PyTorch's convolutions are."""
    import torch

    torch.set_float32_matmul_precision("high")
    x = torch.rand(size, size, device=device)
    return 2 * size**3 / min(timeit.repeat(lambda: (x @ x)[0, 0].item(), number=1, repeat=10))


def processor():
    """With LLVM's name for the generation, which a virtual machine's model name often hides."""
    from llvmlite import binding as llvm

    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{threads()} threads of {name[1] if name else 'a CPU'} ({llvm.get_host_cpu_name()})"


def measure(device):
    return max(map(_of_processor, (4, 8, 16))) if device == "cpu" else _of_gpu(device)


if __name__ == "__main__":
    print(f"{measure('cpu') / 1e9:.0f} GFLOP/s on {processor()}")
