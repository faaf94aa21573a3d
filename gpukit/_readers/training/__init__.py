"""The steps of training runs."""

from gpukit._readers.training import megatron, steps, torchtitan

FORMATS = [megatron.FORMAT, torchtitan.FORMAT, steps.FORMAT]
