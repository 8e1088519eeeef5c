project('hnsw', 'cpp', default_options: ['cpp_std=c++23', 'buildtype=release', 'warning_level=1'])

sdk = dependency('vidx-sdk')
meson.get_compiler('cpp').check_header('hnswlib/hnswlib.h', required: true)
plugin_dir = get_option('libdir') / 'vidx'
exports = meson.current_source_dir() / 'exports.map'

shared_module('hnsw', 'hnsw.cpp',
  name_prefix: '',
  dependencies: [sdk, dependency('threads')],
  cpp_args: '-ffp-contract=off',
  link_args: '-Wl,--version-script=' + exports,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: plugin_dir)

configure_file(input: 'hnsw.ini.in', output: 'hnsw.ini', configuration: {'LIBRARY': 'hnsw.so'},
  install_dir: plugin_dir)
