project('hearsay', 'c',
  version: '0.2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DHS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wvla', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wno-missing-field-initializers',
  language: 'c')
root = include_directories('.')

subdir('base')
subdir('kernels')
subdir('proto')
subdir('net')
subdir('node')
hearsay = executable('hearsay', cli_sources, dependencies: node, install: true)
subdir('packages/extras')
if get_option('tests')
  subdir('tests')
endif
