onnx = get_option('onnx')

# Conda's package has no pkg-config file, and each distribution puts the header elsewhere.
onnx_prefix = get_option('onnxruntime_prefix')
onnx_flags = []
foreach directory : ['include/onnxruntime/core/session', 'include/onnxruntime', 'include']
  onnx_flags += onnx_prefix == '' ? [] : ['-isystem', onnx_prefix / directory]
endforeach
onnxruntime = onnx_prefix == '' ? dependency('libonnxruntime', version: '>= 1.21', required: onnx, include_type: 'system') \
                                : cc.find_library('onnxruntime', dirs: onnx_prefix / 'lib', required: onnx)
text_libraries = [dependency('jansson', version: '>= 2.14', required: onnx),
                  dependency('libutf8proc', required: onnx)]
has_tokenizer = text_libraries[0].found() and text_libraries[1].found()
if onnx.require(has_photos, error_message: 'extract-onnx requires the photos option').allowed() \
    and has_tokenizer and onnxruntime.found()
  plugins += {'extract-onnx': {
    'sources': files(
      'external_data.c',
      'graph.c',
      'model.c',
      'plugin.c',
      'prepare.c',
      'telemetry.c',
      'tokenizer.c',
    ),
    'dependencies': [photo_decoder, onnxruntime, text_libraries, threads,
                     declare_dependency(compile_args: onnx_flags)],
    'rpath': onnx_prefix == '' ? '' : onnx_prefix / 'lib',
    'versions': [1],
  }}
endif
