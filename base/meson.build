base_libraries = [dependency('libuv'), dependency('threads'), cc.find_library('m')]
base = declare_dependency(
  link_with: static_library('base',
    files('bytes.c', 'error.c', 'file.c', 'log.c', 'memory.c', 'pool.c', 'strings.c', 'units.c'),
    include_directories: root, dependencies: base_libraries),
  include_directories: root,
  dependencies: base_libraries)
