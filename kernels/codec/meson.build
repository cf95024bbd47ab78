# A fused multiply-add rounds once where a multiply and an add round twice, and nodes must agree on every bit.
kernels_parts += static_library('codec_kernels', files('cosines.c', 'flatten.c', 'ones.c', 'tile.c'),
  c_args: '-ffp-contract=off', dependencies: base)
