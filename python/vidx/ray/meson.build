ray_modules = files('__init__.py', '__main__.py', '_cluster.py', '_workers.py', 'builder.py',
  'command.py', 'searcher.py')
if wheel
  python.install_sources(ray_modules, subdir: 'vidx/ray', pure: false)
else
  foreach module : ray_modules
    fs.copyfile(module)
  endforeach
endif
