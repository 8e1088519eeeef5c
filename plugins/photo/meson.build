photos = get_option('photos')
photo_libraries = [dependency('vips', version: '>= 8.13', required: photos, include_type: 'system'),
                   dependency('libjpeg', required: photos)]
has_photos = photo_libraries[0].found() and photo_libraries[1].found()
if has_photos
  photo_decoder = declare_dependency(dependencies: photo_libraries,
    link_with: static_library('photo', 'budget.c', 'decode.c', 'jpeg.c', 'levels.c', 'loader.c',
      dependencies: [sdk, photo_libraries, threads], gnu_symbol_visibility: 'hidden', pic: true))
endif
