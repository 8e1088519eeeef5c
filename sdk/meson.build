sdk_includes = include_directories('include')
libm = cc.find_library('m', required: false)

sdk_library = static_library('vidx-sdk',
  files(
    'src/bytes.c',
    'src/centre.c',
    'src/cpu.c',
    'src/defaults.c',
    'src/pca.c',
    'src/scan.c',
    'src/score.c',
    'src/select.c',
    'src/topk.c',
    'src/workers.c',
  ),
  link_whole: kernel_libraries['sdk'],
  include_directories: sdk_includes,
  gnu_symbol_visibility: 'hidden',
  pic: true,
  install: not wheel)

sdk = declare_dependency(link_with: sdk_library, include_directories: sdk_includes, dependencies: libm)

if not wheel
  install_subdir('include/vidx', install_dir: get_option('includedir'))
  import('pkgconfig').generate(sdk_library, libraries: libm,
    description: 'The plugin ABI and helper library of vidx')
endif
