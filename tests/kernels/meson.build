check_kernels = executable('check-kernels', 'check_kernels.c',
  dependencies: sdk,
  link_with: kernel_libraries['hn-exact'] + kernel_libraries['ivfpq'] + kernel_libraries['orb-lsh'])
test('kernels', check_kernels, timeout: 300, verbose: true)
