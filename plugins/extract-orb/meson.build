# Debian ships opencv4.pc only with the full OpenCV package, so the modules are found directly.
# features2d.hpp has inline code that calls into flann.
opencv_flags = ['-isystem', get_option('opencv_includedir')]
opencv = [declare_dependency(compile_args: opencv_flags)]
has_orb = has_photos and add_languages('cpp', required: photos, native: false)
foreach module : has_orb ? ['core', 'imgproc', 'features2d', 'flann'] : []
  opencv += meson.get_compiler('cpp').find_library('opencv_' + module, required: photos,
    has_headers: 'opencv2' / module + '.hpp', header_args: opencv_flags)
  has_orb = has_orb and opencv[-1].found()
endforeach
if has_orb
  plugins += {'extract-orb': {
    'sources': files('opencv.cpp', 'plugin.c'),
    'dependencies': [photo_decoder, opencv],
    'versions': [1],
  }}
endif
