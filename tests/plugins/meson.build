shared_module('fixtures', 'fixtures.c', name_prefix: '', dependencies: sdk)
shared_module('later-abi', 'fixtures.c', name_prefix: '', dependencies: sdk,
  c_args: '-DFIXTURE_ABI=2')
shared_module('variants', 'variants.c', name_prefix: '', dependencies: sdk)
configure_file(input: 'test-variant.ini', output: 'test-variant.ini', copy: true)
fixture_dir = meson.current_build_dir()

versions = {'test-trained': 1, 'test-older': 1, 'test-development': 0, 'test-blocking': 1,
            'extract-letters': 1}
foreach number : range(1, 9)
  versions += {'test-wrapper-@0@'.format(number): 1}
endforeach
foreach kind, version : versions
  configure_file(input: 'manifest.ini.in', output: kind + '.ini',
    configuration: {'KIND': kind, 'VERSION': version})
endforeach
