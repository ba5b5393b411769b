"""What fusionlab refuses at once, well above real use."""

FILE_BYTES = 20_000_000
OPS = 50_000  # in one fusion, constants included
VARIANTS = 5_000  # in one run
