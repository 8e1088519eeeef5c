/* extract-orb: extracts ORB descriptors and keypoints from an encoded photo. */
#include "opencv.h"

#include <stdlib.h>
#include <vidx/bytes.h>

enum { FEATURES, MAX_SIZE, FAST_THRESHOLD, PARAMETER_COUNT };

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [FEATURES] = {"features", VIDX_INTEGER, 0, "3400", 1, 65535, nullptr,
                  "Maximum number of features per photo"},
    [MAX_SIZE] = {"max_size", VIDX_INTEGER, 0, "1024", 64, 16384, nullptr,
                  "Photos are scaled to about this many pixels on their longer side"},
    [FAST_THRESHOLD] = {"fast_threshold", VIDX_INTEGER, 0, "14", 1, 255, nullptr,
                        "Minimum contrast of a FAST corner, in gray levels"},
};

static vidx_status open_extractor(const vidx_context *, vidx_extraction *extraction) {
    extraction->dimension = ORB_DESCRIPTOR_BYTES;
    extraction->has_keypoints = true;
    disable_opencv_threads();
    return VIDX_OK;
}

/* Orders by level, then by descending response. Coordinates break ties, so that the order is
 * total. */
static int compare_features(const void *left, const void *right) {
    const orb_feature *a = left, *b = right;
    if (a->level != b->level)
        return a->level - b->level;
    if (a->response != b->response)
        return a->response > b->response ? -1 : 1;
    const vidx_keypoint *p = &a->keypoint, *q = &b->keypoint;
    return p->y != q->y ? (p->y > q->y) - (p->y < q->y) : (p->x > q->x) - (p->x < q->x);
}

/* Backends use only a photo's first features, so every prefix must be a stratified sample: each
 * pyramid level contributes in proportion to its feature count, strongest first. */
static void interleave_levels(orb_feature *detected, size_t count, size_t output_count,
                              float longer_side, uint8_t *descriptors, vidx_keypoint *keypoints) {
    size_t level_offsets[ORB_LEVEL_COUNT + 1] = {}, level_sizes[ORB_LEVEL_COUNT] = {},
                                           used_counts[ORB_LEVEL_COUNT] = {};
    qsort(detected, count, sizeof *detected, compare_features);
    for (size_t i = 0; i < count; i++)
        level_sizes[detected[i].level]++;
    for (int level = 0; level < ORB_LEVEL_COUNT; level++)
        level_offsets[level + 1] = level_offsets[level] + level_sizes[level];
    for (size_t i = 0; i < output_count; i++) {
        int next_level = 0; /* minimizes (used count + 1/2) / level size */
        for (int level = 1; level < ORB_LEVEL_COUNT; level++)
            if ((2 * used_counts[level] + 1) * level_sizes[next_level] <
                (2 * used_counts[next_level] + 1) * level_sizes[level])
                next_level = level;
        const orb_feature *feature =
            &detected[level_offsets[next_level] + used_counts[next_level]++];
        const vidx_keypoint *keypoint = &feature->keypoint;
        memcpy(descriptors + i * ORB_DESCRIPTOR_BYTES, feature->descriptor, ORB_DESCRIPTOR_BYTES);
        keypoints[i] = (vidx_keypoint){keypoint->x / longer_side, keypoint->y / longer_side,
                                       keypoint->diameter / longer_side, keypoint->angle};
    }
}

static vidx_status extract_features(const vidx_context *context, void *, const void *bytes,
                                    size_t length, vidx_features *features) {
    const vidx_value *values = context->values;
    SCOPED_PHOTO(image);
    orb_feature *detected;
    size_t count;
    int longer_side, max_size = (int)values[MAX_SIZE].integer;
    /* Allowing 7/8 of max_size lets a 4,000-pixel JPEG be decoded at scale 1/4 instead of 1/2. */
    VIDX_TRY(decode_photo(context, bytes, length, (photo_request){1, max_size - max_size / 8, 0},
                          &image));
    VIDX_TRY(detect_orb_features(context, image, max_size, (int)values[FEATURES].integer,
                                 (int)values[FAST_THRESHOLD].integer, &detected, &count,
                                 &longer_side));
    /* OpenCV can exceed the maximum if responses tie. */
    size_t output_count = vidx_min(count, values[FEATURES].integer);
    uint8_t *descriptors;
    vidx_keypoint *keypoints;
    VIDX_ALLOCATE(context, descriptors, output_count * ORB_DESCRIPTOR_BYTES);
    VIDX_ALLOCATE(context, keypoints, output_count);
    interleave_levels(detected, count, output_count, (float)longer_side, descriptors, keypoints);
    *features = (vidx_features){output_count, descriptors, keypoints};
    return VIDX_OK;
}

static const vidx_extractor extractor = {
    .plugin = {sizeof extractor, VIDX_ABI, VIDX_EXTRACTOR, 1, "extract-orb", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_FEATURE_SETS,
    .suffixes = PHOTO_SUFFIXES,
    .open = open_extractor,
    .extract = extract_features,
    .thumbnail = create_thumbnail,
};

const vidx_plugin *vidx_plugin_entry(uint32_t index) {
    return index == 0 ? &extractor.plugin : nullptr;
}
