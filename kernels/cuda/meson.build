# nvcc compiles the kernels to plain objects that need no C++ library. The CUDA runtime is linked statically and finds
# the driver when it is first called, so the program also starts where there is none.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
with_cuda = nvcc.found()
if with_cuda
  toolkit = run_command('realpath', nvcc.full_path(), check: true).stdout().strip().split('/bin/nvcc')[0]
  cuda_headers = declare_dependency(compile_args: toolkit == '/usr' ? [] : ['-isystem' + toolkit / 'include'])
  cudart = cc.find_library('cudart_static', dirs: toolkit / 'lib64', required: false)
  complete = cudart.found() and cc.compiles('''#include <cublasLt.h>
    #include <cuda_runtime_api.h>
    _Static_assert(CUDART_VERSION >= 12000, "");''', dependencies: cuda_headers, name: 'CUDA 12 or later, with cuBLAS')
  # nvcc refuses a host compiler that is newer than it knows.
  trial = run_command(nvcc, '-x', 'cu', '-E', '/dev/null', '-o', '/dev/null', check: false)
  with_cuda = complete and trial.returncode() == 0
  if not with_cuda
    why = complete ? 'nvcc fails: ' + trial.stderr() : toolkit + ' is not a whole CUDA Toolkit, 12 or later'
    assert(not get_option('cuda').enabled(), why)
    warning('building without CUDA, since ' + why)
  endif
endif
if not with_cuda
  subdir_done()
endif

cuda_kernels = files('activate.cu', 'adamw.cu', 'attention_flash.cu', 'attention_plain.cu', 'clip.cu', 'columns.cu',
  'cross_entropy.cu', 'embed.cu', 'norm.cu', 'rope.cu')
cuda_sources = files('attention.c', 'device.c', 'linear.c', 'transfer.c')
cuda_defines = ['-DHS_WITH_CUDA']
with_cudnn = cc.has_header_symbol('cudnn.h', 'CUDNN_STATUS_BAD_PARAM_NULL_POINTER', dependencies: cuda_headers) # 9.0
if with_cudnn
  cuda_sources += files('attention_cudnn.c', 'cudnn_graph.c')
  cuda_defines += ['-DHS_WITH_CUDNN']
endif

# Code for sm_80 runs on all of Ampere and Ada. Other chips compile the PTX when they first load it, which a driver
# older than the toolkit cannot do, so Blackwell gets its own code from a toolkit that knows it.
known_chips = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
chips = 'sm_80,sm_90' + ('sm_120' in known_chips ? ',sm_100,sm_120' : '')
compile_kernels = generator(nvcc, output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d',
  arguments: ['-std=c++17', '-O2', '-lineinfo', '-prec-div=false', '-prec-sqrt=false',
    '-I' + meson.project_source_root(), '-gencode=arch=compute_80,code=[@0@,compute_80]'.format(chips),
    '-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics',
    '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])

kernels_parts += static_library('cuda', cuda_sources, 'library.c', compile_kernels.process(cuda_kernels),
  c_args: cuda_defines, dependencies: [base, cuda_headers])
kernels_libraries += declare_dependency(compile_args: '-DHS_WITH_CUDA',
  dependencies: [cudart, dependency('dl'), cc.find_library('rt')])
