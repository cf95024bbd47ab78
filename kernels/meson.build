kernels_sources = []
kernels_libraries = [base]
kernels_parts = []
cpu_levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  avx512 = avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512']
  cpu_levels += {'avx2': avx2, 'avx512': avx512, 'avx512_bf16': avx512 + ['-mavx512bf16']}
endif
subdir('codec')
subdir('cuda')
subdir('cpu')

kernels = declare_dependency(
  link_with: static_library('kernels', kernels_sources, dependencies: kernels_libraries, link_whole: kernels_parts),
  dependencies: kernels_libraries)
