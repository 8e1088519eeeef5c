project('vidx', 'c',
  version: '0.1.0',
  meson_version: '>= 1.13',
  # The c2x fallback only lets an old compiler reach the version check below.
  default_options: ['c_std=c23,c2x', 'cpp_std=c++23', 'buildtype=release', 'warning_level=3',
                    'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
min_compiler_versions = {'gcc': '16', 'clang': '22'}
if cc.get_id() not in min_compiler_versions \
    or cc.version().version_compare('<' + min_compiler_versions[cc.get_id()])
  error('vidx requires GCC 16 or Clang 22, or later, but the C compiler is', cc.get_id(),
    cc.version() + '. Set CC and CXX, and use a new build directory.')
endif

# Stored numbers and scores must not depend on whether the compiler fuses or reorders arithmetic.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-fno-math-errno', '-Wshadow',
  '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', language: 'c')

fs = import('fs')

# A wheel holds the Python package with the plugins inside it, and nothing else.
wheel = get_option('wheel')
if not get_option('sdk_only')
  python = import('python').find_installation(wheel ? '' : get_option('python_path'),
    required: wheel ? true : get_option('python'), pure: false)
endif
plugin_dir = wheel ? python.get_install_dir() / 'vidx/vidx' : get_option('libdir') / 'vidx'

# Only a kernel directory's vector.c may use instructions beyond the baseline. It is compiled once
# for each SIMD level, and scalar.c selects a level at run time.
avx512 = ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni', '-mfma']
simd_levels = {
  'x86_64': {
    'avx2': ['-mavx2', '-mfma', '-mpopcnt'],
    'avx512': avx512,
    'avx512vbmi': avx512 + ['-mavx512vbmi', '-mavx512vbmi2', '-mavx512vpopcntdq'],
  },
  'aarch64': {'neon': []},
}.get(host_machine.cpu_family(), {})

# An sdk_only build includes the plugins' kernels too, for check-kernels.
kernel_directories = {
  'sdk': 'sdk/src/kernels',
  'hn-exact': 'plugins/hn-exact/kernels',
  'ivfpq': 'plugins/ivfpq/kernels',
  'orb-lsh': 'plugins/orb-lsh/kernels',
}
kernel_libraries = {}
foreach module, directory : kernel_directories
  level_libraries = []
  foreach level, flags : {'scalar': []} + simd_levels
    level_libraries += static_library(module + '-kernels-' + level,
      directory / (level == 'scalar' ? 'scalar.c' : 'vector.c'),
      c_args: flags + ['-DSIMD_' + level.to_upper()],
      include_directories: include_directories('sdk/include', 'sdk/src'),
      gnu_symbol_visibility: 'hidden',
      pic: true)
  endforeach
  kernel_libraries += {module: level_libraries}
endforeach

subdir('sdk')
if not get_option('sdk_only')
  subdir('core')
  subdir('plugins')
  # Meson's own check can miss absent headers, and caches a failure after they are installed.
  has_python = python.found() and get_option('python').require(
    fs.exists(python.get_path('include') / 'Python.h'), error_message: 'it needs Python.h').allowed()
  if has_python or wheel
    subdir('python/vidx')
  endif
endif
if wheel
  subdir_done()
endif
if not get_option('sdk_only')
  subdir('cli')
endif
subdir('tests')
if get_option('bench')
  subdir('bench')
endif
