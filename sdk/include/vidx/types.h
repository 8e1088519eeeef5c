/* Types that applications (vidx.h) and plugins (vidx/plugin.h) share. Their layouts are frozen. */
#ifndef VIDX_TYPES_H
#define VIDX_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Exports a symbol from a library that is built with hidden visibility. */
#define VIDX_EXPORT __attribute__((visibility("default")))

/* Requests a warning if the caller ignores a function's result. It goes first in a declaration. */
#if (defined(__cplusplus) && __cplusplus >= 201703L) ||                                            \
    (defined(__STDC_VERSION__) && __STDC_VERSION__ >= 202311L)
#define VIDX_NODISCARD [[nodiscard]]
#else
#define VIDX_NODISCARD
#endif

#define VIDX_MAX_DIMENSION 65536 /* values in a vector */
#define VIDX_SHA256_BYTES 32
/* The image and text model that `vidx fetch` downloads by default. */
#define VIDX_DEFAULT_MODEL "Xenova/clip-vit-base-patch32"

/* The result of every function that can fail. A failure also sets an error message. */
typedef enum vidx_status {
    VIDX_OK = 0,
    VIDX_IO_ERROR, /* a file operation failed */
    VIDX_NO_MEMORY,
    VIDX_BAD_INPUT,  /* unreadable, malformed or mismatched data */
    VIDX_BAD_CONFIG, /* an invalid setting or argument */
    VIDX_BAD_PLUGIN, /* a plugin failed to load, or violated the ABI */
    VIDX_NOT_FOUND,
    VIDX_EXISTS,
    VIDX_LIMIT, /* an input or an index exceeds a documented limit */
    VIDX_BUSY,  /* another writer held the lock until the timeout */
    VIDX_CANCELLED,
    VIDX_CORRUPT,             /* stored data failed a hash or consistency check */
    VIDX_UNSUPPORTED_VERSION, /* a stored format is newer than this library */
} vidx_status;

/* Evaluates `expression` once, and returns its status from the calling function unless it is
 * VIDX_OK. */
#define VIDX_TRY(expression)                                                                       \
    do {                                                                                           \
        vidx_status vidx_tried = (expression);                                                     \
        if (vidx_tried != VIDX_OK)                                                                 \
            return vidx_tried;                                                                     \
    } while (0)

typedef enum vidx_item_type {
    VIDX_VECTORS = 1,  /* an item is one float32 vector */
    VIDX_FEATURE_SETS, /* an item is any number of binary descriptors */
} vidx_item_type;

typedef enum vidx_metric {
    VIDX_L2 = 1,   /* squared distance; the only metric that ranks lowest first */
    VIDX_IP,       /* inner product */
    VIDX_COSINE,   /* cosine similarity, from -1 to 1 */
    VIDX_EVIDENCE, /* a feature-set backend's own score; see vidx_hit.evidence */
} vidx_metric;

/* One search result. */
typedef struct vidx_hit {
    double score; /* under the index's metric */
    int64_t id;
    uint32_t segment;  /* the segment's index in the searched snapshot */
    uint32_t row;      /* the item's index in that segment */
    uint32_t evidence; /* the number of query features with a supporting match; 0 for vectors */
    uint32_t reserved; /* zero */
} vidx_hit;

typedef enum vidx_parameter_type {
    VIDX_INTEGER = 1,
    VIDX_REAL,    /* a decimal, or a fraction such as 1/8 */
    VIDX_BOOLEAN, /* read as integer 0 or 1 */
    VIDX_CHOICE,  /* read as an index into `choices` */
    VIDX_TEXT,    /* any string */
    VIDX_CHILD,   /* another backend, as KIND or KIND/VERSION */
    VIDX_FOLDER,  /* a directory, or the name of a fetched model; see map_file */
} vidx_parameter_type;

enum {
    /* The value may change between queries. Any other parameter is a build-time parameter: it is
       fixed when the index is created, and is hashed into its fingerprint. */
    VIDX_QUERY_TIME = 1,
    VIDX_ALLOW_AUTO = 2, /* also accepts "auto" */
};

/* Declares one INI key, in the section named after the plugin's kind ([extract] for an extractor).
 * The host validates values against it. The strings belong to the plugin, and must stay valid while
 * it is loaded. */
typedef struct vidx_parameter {
    const char *name;
    vidx_parameter_type type;
    uint32_t flags;
    const char *default_value; /* as it would be written in an INI file */
    double minimum, maximum;   /* inclusive; for integers and reals */
    const char *choices;       /* separated by '|' */
    const char *help;          /* one line, for `vidx plugin show` */
} vidx_parameter;

/* A parameter's validated value. */
typedef struct vidx_value {
    int64_t integer;  /* for VIDX_INTEGER, VIDX_BOOLEAN and VIDX_CHOICE */
    double real;      /* for VIDX_REAL */
    const char *text; /* the value as a string; owned by the host */
    bool automatic;   /* the value is "auto" */
} vidx_value;

#endif
