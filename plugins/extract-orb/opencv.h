/* A C interface to the OpenCV functions that the extractor uses. */
#pragma once

#include "../photo/decode.h"

#ifdef __cplusplus
extern "C" {
#endif

constexpr int ORB_DESCRIPTOR_BYTES = 32;
constexpr int ORB_LEVEL_COUNT = 8;

typedef struct orb_feature {
    vidx_keypoint keypoint; /* in pixels */
    float response;
    int level; /* of the image pyramid */
    uint8_t descriptor[ORB_DESCRIPTOR_BYTES];
} orb_feature;

/* The host runs one photo on each thread, so OpenCV must start none. */
void disable_opencv_threads(void);

/* Scales `image` to about `max_size` pixels on its longer side, applies its EXIF orientation, and
 * detects features. Keypoints are in pixels of that image, whose longer side is *longer_side. */
vidx_status detect_orb_features(const vidx_context *context, photo image, int max_size,
                                int max_feature_count, int fast_threshold, orb_feature **features,
                                size_t *count, int *longer_side);

#ifdef __cplusplus
}
#endif
