# The extension links libvidx statically, so that a wheel needs no library search path.
python.extension_module('_core', '_core.c', '_byte_buffer.c', '_single_search.c',
  dependencies: [python.dependency(include_type: 'system'), vidx_static],
  link_args: '-Wl,-z,nodelete',
  install: wheel,
  subdir: 'vidx')

modules = files('__init__.py', '_arrays.py', '_convert.py', '_core.pyi', '_errors.py', 'py.typed')
if wheel
  python.install_sources(modules, subdir: 'vidx', pure: false)
else
  # With PYTHONPATH set to this directory's parent, the build tree works as a package.
  foreach module : modules
    fs.copyfile(module)
  endforeach
  run_command('ln', '-sfn', '../../plugins', meson.current_build_dir() / 'vidx', check: true)
endif

subdir('hn')
subdir('ray')
