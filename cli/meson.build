jansson = dependency('jansson', version: '>= 2.13', required: get_option('json'))

# The installed command finds libvidx by a relative path, so any prefix works and may be moved.
libdir_from_bindir = run_command('realpath', '-m', '-s',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'), check: true).stdout().strip()

# The texts that `plugin new`, `compare` and `serve` write.
embedded = custom_target(output: 'embedded.c', capture: true,
  input: ['../plugins/flat/flat.c', 'template/meson.build.in', 'compare/report.css',
          'serve/gallery.html', 'serve/gallery.css', 'serve/gallery.js'],
  command: [find_program('embed.sh'), '@INPUT@'])

json_sources = files(
  'assist/access.c',
  'assist/ask.c',
  'assist/chat.c',
  'assist/expand.c',
  'assist/index_source.c',
  'assist/mcp.c',
  'assist/replies.c',
  'assist/request_id.c',
  'assist/tools.c',
  'serve/command.c',
  'serve/site.c',
  'serve/token.c',
)

vidx_command = executable('vidx',
  files(
    'add.c',
    'backup.c',
    'check/check.c',
    'check/fixture.c',
    'check/rules.c',
    'compact.c',
    'compare/command.c',
    'compare/data.c',
    'compare/html.c',
    'compare/photos.c',
    'compare/report.c',
    'compare/run.c',
    'compare/score.c',
    'compare/sides.c',
    'damaged.c',
    'facts.c',
    'fetch.c',
    'folders.c',
    'get.c',
    'help.c',
    'http/load.c',
    'http/retry.c',
    'hub.c',
    'info.c',
    'isolate.c',
    'json.c',
    'main.c',
    'matrix.c',
    'memory.c',
    'messages.c',
    'options.c',
    'output.c',
    'pairs/command.c',
    'pairs/links.c',
    'pairs/names.c',
    'pairs/summary.c',
    'plugin.c',
    'query.c',
    'rebuild.c',
    'remove.c',
    'repair.c',
    'root.c',
    'scaffold.c',
    'search_options.c',
    'verify.c',
    '../plugins/extract-onnx/external_data.c',
  ),
  jansson.found() ? json_sources : [],
  embedded,
  c_args: '-DHAVE_JSON=@0@'.format(jansson.found().to_int()),
  dependencies: [vidx, jansson, threads, libm, dependency('libcrypto'), dependency('dl')],
  install_rpath: '$ORIGIN' / libdir_from_bindir,
  install: true)

install_data('completion.bash', rename: 'vidx',
  install_dir: get_option('datadir') / 'bash-completion/completions')
if meson.can_run_host_binaries()
  custom_target(output: 'vidx.1', capture: true, command: [vidx_command, '--manual'],
    install: true, install_dir: get_option('mandir') / 'man1')
endif
