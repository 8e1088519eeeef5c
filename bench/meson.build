executable('time-search', 'time_search.c', dependencies: vidx)
executable('time-orb-lsh', 'time_orb_lsh.c', '../plugins/orb-lsh/v1/build.c', dependencies: [vidx, sdk],
  link_with: kernel_libraries['orb-lsh'])
executable('bare-orb', 'bare_orb.cpp', dependencies: photo_libraries + opencv)
