"""What is known of each op of `fd.ops`: its kind, and the names of its parameters."""

VIEWS = {
    *("reshape", "permute", "squeeze", "broadcast", "broadcast_in_dim", "expand", "slice"),
    *("set", "segment_set", "stride_order"),
}
GATHERS = {"gather", "take_along_axis"}  # these pick single elements
LOOKUPS = {*GATHERS, "index_select", "select", "embedding_fwd"}
INDEXED = {  # the parameters that are a table and its indices
    **dict.fromkeys([*GATHERS, "index_select", "scatter"], ("arg", "index")),
    "embedding_fwd": ("weight", "input"),
}
REDUCTIONS = {"sum", "prod", "max", "min", "var", "var_mean", "welford"}
SCANS = {"cumsum", "cumprod", "cummax", "cummin"}
FACTORIES = {"full", "iota", "uniform", "normal"}
RANDOM = {"rand_like", "randn_like", "uniform", "normal"}
# The time of these depends on their arithmetic, not on their bytes.
PRODUCTS = {"matmul", "linear", "sdpfa_fwd", "sdpfa_bwd", "grouped_mm", "scaled_mm"}
# nvFuser fuses more across these if it knows their sizes.
NEED_SIZES = {"slice", "cat", "pad", "reshape", "scatter", "topk", "argsort", *SCANS}
NOT_POINTWISE = {
    *(*(VIEWS - {"set"}), *LOOKUPS, *REDUCTIONS, *SCANS, *FACTORIES, *PRODUCTS),
    *("cat", "pad", "triu", "scatter", "topk", "argsort", "size"),
}

_SCALED = "alpha bias beta dtype output_block_scale_size output_block_scale_dtype output_gamma"
_SIGNATURES = {
    "define_scalar": "value dtype",
    "cast": "arg dtype",
    # Reductions, scans and sorts
    "sum prod max min": "arg dims keepdim dtype",
    "var var_mean": "arg dims correction keepdim",
    "welford": "arg dims",
    "cumsum cumprod cummax cummin": "arg dim init",
    "argsort": "arg dim descending stable",
    "topk": "arg k dim largest sorted",
    # Shapes
    "size": "arg dim",
    "reshape": "arg new_shape",
    "permute": "arg dims",
    "squeeze": "arg dims squeeze_expanded",
    "broadcast": "arg is_broadcast_dim",
    "broadcast_in_dim": "arg shape broadcast_dims",
    "expand": "arg shape",
    "slice": "arg start_indices end_indices strides manual_normalization",
    "stride_order": "arg stride_order",
    "pad": "arg pad_widths value",
    "cat": "tensors dim manual_padding",
    "triu": "arg diagonal",
    # Factories
    "full": "shape fill_value dtype",
    "iota": "length start step dtype",
    "uniform": "minval maxval shape rng_seed rng_offset dtype",
    "normal": "mean std shape rng_seed rng_offset dtype",
    # Indexing
    "gather index_select select take_along_axis": "arg index dim",
    "scatter": "arg index src dim",
    "embedding_fwd": "input weight padding_idx max_norm norm_type scale_grad_by_freq sparse",
    # Products
    "matmul": "arg1 arg2",
    "linear": "arg1 arg2 bias",
    "grouped_mm": f"mat1 mat2 offsets scale1 scale2 {_SCALED}",
    "scaled_mm": f"mat1 mat2 scale1 scale2 {_SCALED}",
    "sdpfa_fwd": "query key value bias mask dropout_p is_causal scale",
    "sdpfa_bwd": "grad_output query key value output logsumexp dropout_p is_causal philox_seed "
    "philox_offset scale",
}
# As `nvfuser_direct` names them. An op that is not here has arg0, arg1 and so on.
PARAMETERS = {
    op: tuple(parameters.split()) for ops, parameters in _SIGNATURES.items() for op in ops.split()
}
