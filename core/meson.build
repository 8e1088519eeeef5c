core_includes = include_directories('include', 'src')
threads = dependency('threads')

core_dependencies = [sdk, threads, dependency('dl'), dependency('sqlite3', version: '>= 3.33'),
                     dependency('libcrypto'), dependency('inih')]

core = static_library('vidx-core',
  files(
    'src/base/arena.c',
    'src/base/c_locale.c',
    'src/base/call.c',
    'src/base/error.c',
    'src/base/files.c',
    'src/base/hash.c',
    'src/base/ids.c',
    'src/base/pool.c',
    'src/config/folders.c',
    'src/config/loader.c',
    'src/config/parameter.c',
    'src/config/recipe.c',
    'src/config/registry.c',
    'src/config/settings.c',
    'src/engine.c',
    'src/host.c',
    'src/index.c',
    'src/input/array_file.c',
    'src/input/extractor.c',
    'src/input/extractor_cache.c',
    'src/input/lists.c',
    'src/input/npy.c',
    'src/input/overlaps.c',
    'src/input/paths.c',
    'src/input/vectors.c',
    'src/input/walk.c',
    'src/read/allow.c',
    'src/read/damage.c',
    'src/read/hits.c',
    'src/read/lookup.c',
    'src/read/losses.c',
    'src/read/queries.c',
    'src/read/search.c',
    'src/read/verify.c',
    'src/rebuild/draft.c',
    'src/rebuild/rebuild.c',
    'src/rebuild/sync.c',
    'src/rebuild/target.c',
    'src/spread/orders.c',
    'src/spread/parcel.c',
    'src/spread/photo_orders.c',
    'src/spread/replica.c',
    'src/spread/split.c',
    'src/store/assets.c',
    'src/store/catalog.c',
    'src/store/catalog_check.c',
    'src/store/checksum.c',
    'src/store/feature_file.c',
    'src/store/gather.c',
    'src/store/journal.c',
    'src/store/labels.c',
    'src/store/lock.c',
    'src/store/snapshot.c',
    'src/store/snapshot_read.c',
    'src/write/add.c',
    'src/write/add_photos.c',
    'src/write/add_vectors.c',
    'src/write/commit.c',
    'src/write/copy.c',
    'src/write/file_tasks.c',
    'src/write/maintain.c',
    'src/write/pairs.c',
    'src/write/photo_steps.c',
    'src/write/remove.c',
    'src/write/rewrite.c',
    'src/write/root.c',
    'src/write/salvage.c',
    'src/write/stored_rows.c',
    'src/write/update.c',
  ),
  c_args: '-DVIDX_VERSION="@0@"'.format(meson.project_version()),
  include_directories: core_includes,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true)

vidx_static = declare_dependency(link_with: core, include_directories: [sdk_includes, 'include'],
  dependencies: core_dependencies)
if wheel
  subdir_done()
endif

libvidx = shared_library('vidx',
  objects: core.extract_all_objects(recursive: false),
  dependencies: core_dependencies,
  # Worker threads and fork handlers outlive any dlclose.
  link_args: '-Wl,-z,nodelete',
  soversion: '0',
  install: true)

vidx = declare_dependency(link_with: libvidx, include_directories: [sdk_includes, 'include'])

# libvidx finds its plugins in the folder "vidx" beside it, in the build tree as when it is installed.
run_command('ln', '-sfn', '../plugins', meson.current_build_dir() / 'vidx', check: true)

install_headers('include/vidx.h')
import('pkgconfig').generate(libvidx, description: 'Retrieval engine for images and vectors')
