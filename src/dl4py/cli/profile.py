"""`dl4py profile`."""

from pathlib import Path
from timeit import Timer

from dl4py.debug import profile
from dl4py.errors import UnsupportedError
from dl4py.jobs.feeds import read_feeds
from dl4py.jobs.models import AnyModel
from dl4py.runtime import Executor


def run(model: AnyModel, source: Path | None, *, train: bool, lists_steps: bool) -> None:
    feeds = read_feeds(model, model.inputs, source)
    executor, outputs = Executor(model._graph, model._variables), model.outputs
    floats = [name for name in outputs if model._graph[name].type.is_float]
    if train and not (floats and model._trainable()):
        raise UnsupportedError("--train needs a model with trainable weights and a float output")

    def call() -> None:
        if train:
            executor.gradients(feeds, floats, model._trainable())
        else:
            executor.run(feeds, outputs)

    call()  # it compiles, packs weights and touches the arena's pages
    calls, _ = Timer(call).autorange()
    with profile() as found:
        Timer(call).timeit(calls)
    work = "forward and backward" if train else "inference"
    shapes = ", ".join(f"{name!r} {list(x.shape)}" for name, x in feeds.items())
    print(f"{calls} × {work} on {shapes}: {found}")
    if lists_steps:
        print(f"\n{found.program()}")
