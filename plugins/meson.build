plugins = {
  'buffer-merge': {
    'sources': files('buffer-merge/plugin.c', 'buffer-merge/query.c'),
    'versions': [1],
  },
  'flat': {
    'sources': files('flat/flat.c'),
    'versions': [1],
  },
}

subdir('ivfpq')
subdir('orb-lsh')
subdir('hn-exact')
subdir('photo')
subdir('extract-orb')
subdir('extract-onnx')

exports = meson.current_source_dir() / 'exports.map'
foreach kind, plugin : plugins
  shared_module(kind, plugin['sources'],
    name_prefix: '',
    dependencies: [sdk, plugin.get('dependencies', [])],
    link_with: kernel_libraries.get(kind, []),
    link_args: '-Wl,--version-script=' + exports,
    link_depends: exports,
    install_rpath: plugin.get('rpath', ''),
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: plugin_dir)
  foreach version : plugin['versions']
    fs.copyfile(kind / '@0@-@1@.ini'.format(kind, version), install: true, install_dir: plugin_dir)
  endforeach
endforeach
fs.copyfile('defaults.ini', install: true, install_dir: plugin_dir)

# Optional modules of the library, loaded from the plugin directory on first use.
reader_libraries = {
  'hdf5': dependency('hdf5', version: '>= 1.10.7', required: get_option('hdf5'), method: 'pkg-config',
    include_type: 'system'),
  'safetensors': dependency('jansson', version: '>= 2.13', required: get_option('json')),
  'zip': dependency('libzip', required: get_option('npz')),
}
foreach format, library : reader_libraries
  if library.found()
    shared_module(format + '-reader', '../core/src/formats/@0@_reader.c'.format(format),
      format == 'hdf5' ? '../core/src/formats/hdf5_storage.c' : [],
      name_prefix: '',
      include_directories: [core_includes, sdk_includes],
      dependencies: [library, threads],
      gnu_symbol_visibility: 'hidden',
      install: true,
      install_dir: plugin_dir)
  endif
endforeach

# Optional modules of the CLI, loaded in the same way.
http_modules = {
  'client': dependency('libcurl', version: '>= 7.85', required: get_option('http_client')),
  'server': dependency('libmicrohttpd', version: '>= 0.9.71', required: get_option('http_server')),
}
http_sources = {
  'client': files('../cli/http/client.c', '../cli/http/loopback.c'),
  'server': files('../cli/http/peer.c', '../cli/http/server.c'),
}
foreach role, library : http_modules
  if library.found() and not wheel
    shared_module('http-' + role, http_sources[role],
      name_prefix: '',
      include_directories: sdk_includes,
      dependencies: library,
      gnu_symbol_visibility: 'hidden',
      install: true,
      install_dir: plugin_dir)
  endif
endforeach
