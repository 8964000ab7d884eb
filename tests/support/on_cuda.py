"""A plugin for `make cuda`: every model that a test makes for the CPU lies on the GPU instead."""

import pytest

from dl4py.runtime import Variables

_SAME_BITS = "CUDA's backward kernels add in no fixed order"
CPU_ONLY = {
    "test_forks_and_threads_each_read_their_own_file": "CUDA cannot be used after a fork",
    "test_a_killed_run_resumes_to_the_same_bits": "its other process runs on the CPU",
    "test_an_ops_own_seed_gives_dropout_and_its_backward_pass_one_mask": "exec_op has no device",
    "test_a_step_reads_no_number_from_the_device": "it compares with the CPU's loop",
    "test_sequence_networks": "CUDA's kernels round by the memory order, which a file may change",
    "test_bytes_are_preprocessed_however_they_lie": _SAME_BITS,
    "test_copies_train_on_as_the_original_does[subsampling_3d_max]": _SAME_BITS,
}


@pytest.fixture(scope="session", autouse=True)
def _on_cuda():
    initialize = Variables.__init__

    def on_cuda(self, device="cpu", precision="float32"):
        initialize(self, "cuda" if device == "cpu" else device, precision)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Variables, "__init__", on_cuda)
        yield


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := CPU_ONLY.get(item.name) or CPU_ONLY.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
