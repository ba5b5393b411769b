"""The changes of a fusion's contract that `fix --allow` permits."""

STATIC_SIZES, NARROWING, FLAT_INPUTS = "static-sizes", "narrowing", "flat-inputs"
ALLOWANCES = (STATIC_SIZES, NARROWING, FLAT_INPUTS)
