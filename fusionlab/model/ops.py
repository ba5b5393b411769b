"""What kind of thing each op of `fd.ops` does, for the code that reasons about programs."""

VIEWS = {
    *("reshape", "permute", "squeeze", "broadcast", "broadcast_in_dim", "expand", "slice"),
    *("set", "segment_set", "stride_order"),
}
LOOKUPS = {"gather", "take_along_axis", "index_select", "select", "embedding_fwd"}
REDUCTIONS = {"sum", "prod", "max", "min", "var", "var_mean", "welford"}
SCANS = {"cumsum", "cumprod", "cummax", "cummin"}
FACTORIES = {"full", "iota", "uniform", "normal"}
# Arithmetic sets the time of these, and bytes say nothing of it.
PRODUCTS = {"matmul", "linear", "sdpfa_fwd", "sdpfa_bwd", "grouped_mm", "scaled_mm"}
NOT_POINTWISE = {
    *(*(VIEWS - {"set"}), *LOOKUPS, *REDUCTIONS, *SCANS, *FACTORIES, *PRODUCTS),
    *("cat", "pad", "triu", "scatter", "topk", "argsort", "size"),
}
