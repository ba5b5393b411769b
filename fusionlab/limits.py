"""The limits on input size and time, which are well above real use."""

FILE_BYTES = 20_000_000
OPS = 50_000  # in one fusion, constants included
VARIANTS = 5_000  # in one run
TIMEOUT = 300.0  # seconds for each step of a variant, unless the user says otherwise
SETTINGS = 200  # combinations of the values of `--set`
