kernels_sources += files('flatten.c', 'levels.c', 'ones.c')
# A fused multiply-add rounds once where a multiply and an add round twice, and nodes must agree on every bit.
kernels_parts += static_library('cosines', files('cosines.c'), c_args: '-ffp-contract=off', dependencies: base)
foreach level, arguments : cpu_levels
  if level != 'avx512_bf16'
    kernels_parts += static_library('tile_' + level, files('tile.c'),
      c_args: arguments + ['-ffp-contract=off', '-DHS_LEVEL=' + level], dependencies: base)
  endif
endforeach
