if get_option('tests').disabled()
  subdir_done()
endif

subdir('kernels')
if get_option('sdk_only')
  subdir_done()
endif

subdir('plugins')
subdir('fuzz')
if 'extract-onnx' in plugins
  executable('print-tokens', 'print_tokens.c', '../plugins/extract-onnx/tokenizer.c',
    dependencies: [sdk, text_libraries])
endif
test_environment = {'VIDX_PLUGIN_PATH': fixture_dir}

# For suites that sync many thousands of times.
tmpfs_environment = test_environment + {'TMPDIR': '/dev/shm'}

cunit = dependency('cunit', required: get_option('tests'))
if cunit.found()
  unit_tests = executable('unit-tests',
    files(
      'unit/api/test_arguments.c',
      'unit/api/test_concurrency.c',
      'unit/api/test_loading.c',
      'unit/api/test_locale.c',
      'unit/api/test_overlaps.c',
      'unit/api/test_snapshots.c',
      'unit/api/test_store.c',
      'unit/backends/test_exact.c',
      'unit/backends/test_orb_lsh.c',
      'unit/main.c',
      'unit/model/operator_actions.c',
      'unit/model/test_model.c',
      'unit/runner.c',
      'unit/support.c',
    ),
    dependencies: [vidx, cunit, threads, libm, dependency('sqlite3')])
  foreach suite : ['arguments', 'concurrency', 'exact', 'loading', 'model', 'operator', 'orb-lsh',
                   'overlaps', 'snapshots', 'store']
    test(suite, unit_tests, args: suite,
      env: suite in ['model', 'operator'] ? tmpfs_environment : test_environment,
      suite: suite in ['exact', 'model', 'operator'] ? 'properties' : [],
      timeout: 900, verbose: true)
  endforeach

  # libvidx exports only its API, so the tests of its modules link the core statically.
  internal_tests = executable('internal-tests',
    files(
      'unit/internal/main.c',
      'unit/internal/test_base.c',
      'unit/internal/test_metrics.c',
      'unit/internal/test_migrations.c',
      'unit/internal/test_tables.c',
      'unit/runner.c',
    ),
    include_directories: core_includes,
    dependencies: [vidx_static, cunit, libm])
  foreach suite : ['base', 'metrics', 'migrations', 'tables']
    test(suite, internal_tests, args: suite, suite: 'internal', timeout: 300, verbose: true)
  endforeach

  # Debian has the locale's source in the package `locales`.
  if import('fs').is_file('/usr/share/i18n/locales/tr_TR')
    turkish_locale = custom_target(output: 'tr_TR.ISO-8859-9', build_by_default: true,
      command: ['localedef', '-i', 'tr_TR', '-f', 'ISO-8859-9', '@OUTPUT@'])
    test('locale', unit_tests, args: 'locale', env: {'LOCPATH': meson.current_build_dir()},
      depends: turkish_locale, verbose: true)
  else
    warning('the locale tests are disabled: /usr/share/i18n/locales/tr_TR is missing')
  endif
endif

# fault-tests replaces malloc, which conflicts with the sanitizers, and counts leaks itself.
if cunit.found() and get_option('b_sanitize') == 'none'
  fault_tests = executable('fault-tests',
    files(
      'faults/inject.c',
      'faults/main.c',
      'faults/scenarios.c',
      'faults/test_catalog_corruption.c',
      'faults/test_crashes.c',
      'faults/test_failures.c',
      'unit/runner.c',
      'unit/support.c',
    ),
    c_args: '-fno-builtin',
    export_dynamic: true,
    dependencies: [vidx, cunit, threads, libm, dependency('dl'), dependency('sqlite3')])
  foreach suite : ['catalog', 'crashes', 'failures']
    test(suite, fault_tests, args: suite, env: tmpfs_environment, suite: 'faults', timeout: 900,
      priority: 1, verbose: true)
  endforeach
endif

pytest_python = find_program(get_option('python_path'), required: get_option('tests'))
if pytest_python.found()
  test('end-to-end', pytest_python,
    args: ['-m', 'pytest', '-q', meson.current_source_dir() / 'e2e'],
    env: test_environment + {'VIDX_BUILD': meson.project_build_root()},
    timeout: 1500, priority: 1, verbose: true)
endif

# Python cannot load sanitized code without LD_PRELOAD, and the C suites cover the core there.
if has_python and get_option('b_sanitize') == 'none'
  test('python', python,
    args: ['-m', 'pytest', '-q', meson.current_source_dir() / 'python'],
    env: {'PYTHONPATH': meson.project_build_root() / 'python'},
    timeout: 600, verbose: true)
endif
