plugins += {'orb-lsh': {
  'sources': files(
    'descriptors.c',
    'plugin.c',
    'v1/backend.c',
    'v1/build.c',
    'v1/open.c',
    'v1/query.c',
    'v2/backend.c',
    'v2/keys.c',
    'v2/links.c',
    'v2/match.c',
    'v2/query.c',
    'v2/segment.c',
    'v2/vote.c',
  ),
  'versions': [1, 2],
}}
