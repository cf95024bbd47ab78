kernels_sources += files('device.c', 'onednn.c', 'product.c')
kernels_libraries += [cc.find_library('dnnl', has_headers: 'dnnl.h'), cc.find_library('gomp')]

# None of these lets the compiler reorder a sum or assume that values are finite.
vector_arguments = ['-fopenmp-simd', '-ffp-contract=fast', '-fno-math-errno', '-fno-trapping-math']
vector_arguments += cc.get_supported_arguments('-Wno-pass-failed')
foreach level, arguments : cpu_levels
  kernels_parts += static_library('cpu_' + level,
    files('activate.c', 'attention.c', 'cross_entropy.c', 'embed.c', 'linear.c', 'norm.c', 'optimise.c', 'rope.c',
      'table.c'),
    c_args: arguments + vector_arguments + ['-DHS_LEVEL=' + level], dependencies: base)
endforeach
