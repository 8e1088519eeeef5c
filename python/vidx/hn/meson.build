training_modules = files('__init__.py', '__main__.py', '_tensor_pickle.py', 'command.py',
  'evaluation.py', 'layer.py', 'mining.py', 'network.py', 'patches.py', 'training.py')
if wheel
  python.install_sources(training_modules, subdir: 'vidx/hn', pure: false)
else
  foreach module : training_modules
    fs.copyfile(module)
  endforeach
endif
