plugins += {'hn-exact': {
  'sources': files(
    'plugin.c',
    'v1/backend.c',
    'v1/query.c',
    'v1/segment.c',
    'v2/backend.c',
    'v2/build.c',
    'v2/cluster.c',
    'v2/encode.c',
    'v2/format.c',
    'v2/query.c',
    'v2/query_state.c',
    'v2/tile_scan.c',
    'v2/transform.c',
  ),
  'versions': [1, 2],
}}
