"""The values of `jax.default_matmul_precision` that the library uses."""

# XLA applies this one to products but not to convolutions, so our convolution reads it itself.
BFLOAT16 = "BF16_BF16_F32"
# By default GPUs and TPUs round the factors of a product to 11 or 8 bits, which costs whole nats
# under a narrow likelihood.
SCORING = "highest"
