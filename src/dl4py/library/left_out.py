"""The ops of libnd4j that dl4py does not have, by reason. Each reason completes "because …"."""

LEFT_OUT: dict[str, tuple[str, ...]] = {
    "it works on a mutable list of arrays, and a graph's values are arrays": (
        "clone_list", "create_list", "gather_list", "pick_list", "read_list", "scatter_list",
        "size_list", "split_list", "stack_list", "unstack_list", "write_list",
    ),
    "it is for strings, and dl4py's arrays hold numbers": (
        "compat_sparse_to_dense", "compat_string_split", "split_string",
    ),
    "it is a training step of word2vec, which dl4py does not have": ("cbow", "skipgram"),
    "it is a part of DL4J's t-SNE or nearest-neighbour search, which dl4py does not have": (
        "barnes_edge_forces", "barnes_gains", "barnes_symmetrized", "cell_contains",
        "knn_mindistance",
    ),
    "it gives no numbers, or only a hash of how they lie in memory": ("hashcode", "noop", "tear"),
    "it only prints, which a listener on ops can do": ("print_affinity", "print_variable"),
    "it exists only for libnd4j's own tests and experiments": (
        "firas_sparse", "test_output_reshape", "test_scalar", "testcustom", "testop2i2o",
        "testreduction",
    ),
    "it compresses gradients for DL4J's distributed training, which dl4py does not have": (
        "decode_bitmap", "decode_threshold", "encode_bitmap", "encode_threshold",
    ),
    "it reaches into ND4J's global random generator, whereas here each run has its own seed": (
        "get_seed", "set_seed",
    ),
}  # fmt: skip
