"""Tuned PyTorch: channels-last, a fused optimiser, and batches that are tensors already."""

import warnings

import torch
import torch.nn.functional as F

IGNORED = -100  # cross_entropy's label for padding


def _placed(model, setup):
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # as in dl4py
    model.to(setup.device, memory_format=torch.channels_last)
    return torch.compile(model) if setup.compiled else model


def _tensor(array, setup):
    layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
    tensor = torch.from_numpy(array).contiguous(memory_format=layout)
    return tensor if setup.device == "cpu" else tensor.pin_memory()


class FrozenBase(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.base, self.head = model.features.eval().requires_grad_(False), model.head

    def forward(self, x):
        with torch.no_grad():
            features = self.base(x / 255)
        return self.head(features)


def training(model, batches, setup, batch_axis=0, rate=1e-3):
    """The classes are on the last axis. As in DL4J, the loss is summed over time or space."""
    model = _placed(model, setup)
    batches = [[_tensor(array, setup) for array in batch] for batch in batches]
    learning = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(learning, rate, fused=True)

    def step(*batch):
        *x, y = (tensor.to(setup.device, non_blocking=True) for tensor in batch)
        optimizer.zero_grad()
        if y.ndim == 1:
            loss = F.cross_entropy(model(*x), y)
        else:
            logits = model(*x).flatten(0, -2)
            loss = F.cross_entropy(logits, y.flatten(), reduction="sum") / y.shape[batch_axis]
        loss.backward()
        optimizer.step()
        return loss.detach()

    return lambda count=None: torch.stack([step(*batch) for batch in batches[:count]]).tolist()


def _with_softmax(model):
    return torch.nn.Sequential(model, torch.nn.Softmax(1)).eval()


def inference(model, x, setup):
    model, x = _placed(_with_softmax(model), setup), _tensor(x, setup)

    @torch.inference_mode()
    def run(count=None):
        return model(x.to(setup.device, non_blocking=True)).cpu().numpy()

    return run


def export(model, side, path):
    """A classifier of NCHW pictures as ONNX, with a softmax and a free batch size."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _with_softmax(model),
            (torch.zeros(1, 3, side, side),),
            path,
            input_names=["input"],
            dynamic_axes={"input": {0: "batch"}},
            dynamo=False,
        )
