fuzz_sources = files('backend.c', 'containers.c', 'entry.c', 'item_file.c', 'lists.c', 'vector_file.c')
libfuzzer = get_option('libfuzzer')
fuzz_sources += files('external_data.c', '../../plugins/extract-onnx/external_data.c')
targets = ['external-data', 'features', 'lists', 'vectors']
foreach target, format : {'npz': 'zip', 'safetensors': 'safetensors'}
  targets += reader_libraries[format].found() ? target : []
endforeach

text_parsers = declare_dependency()
utf8proc = dependency('libutf8proc', required: libfuzzer)
if jansson.found() and jansson.version().version_compare('>= 2.14') and utf8proc.found()
  targets += ['replies', 'request-id', 'requests', 'tokenizer']
  text_parsers = declare_dependency(
    sources: files('replies.c', 'request_id.c', 'requests.c', 'tokenizer.c', '../../plugins/extract-onnx/tokenizer.c'),
    include_directories: cli_includes,
    link_with: static_library('request-handling', build_by_default: false,
      objects: vidx_command.extract_objects('http/encoding.c', 'llm/access.c', 'llm/index_source.c',
        'llm/replies.c', 'llm/request_id.c', 'llm/tools.c', 'output/json.c', 'output/matrix.c',
        'server/gallery.c', 'server/token.c', 'support/filesystem.c', 'support/memory.c',
        'support/messages.c')),
    compile_args: ['-DFUZZ_TEXT', '-DFIXTURE_DIRECTORY="@0@"'.format(fixture_dir)],
    dependencies: [jansson, utf8proc, dependency('libcrypto')])
endif

# It holds a copy of the host, and so looks for the plugins beside itself.
run_command('ln', '-sfn', '../../plugins', meson.current_build_dir() / 'vidx', check: true)
fuzzer = executable('fuzzer', fuzz_sources, libfuzzer ? [] : 'seeded.c',
  link_args: libfuzzer ? '-fsanitize=fuzzer' : [],
  include_directories: core_includes,
  dependencies: [text_parsers, vidx_static, libm])

foreach kind, plugin : plugins
  foreach version : kind.startswith('extract-') ? [] : plugin['versions']
    targets += '@0@/@1@'.format(kind, version)
  endforeach
endforeach
regression_inputs = []
foreach name : ['no-neighbors', 'repeated-rows', 'rows-in-unused-lists', 'rows-of-no-values']
  regression_inputs += meson.current_source_dir() / 'regressions' / name
endforeach
foreach target : libfuzzer ? [] : targets
  test(target, fuzzer, args: regression_inputs, env: {'VIDX_FUZZ': target}, suite: 'fuzz', timeout: 300)
endforeach
configure_file(output: 'targets', capture: true, command: ['echo', targets])
