#include "opencv.h"

#include <algorithm>
#include <cstring>
#include <opencv2/features2d.hpp>
#include <opencv2/imgproc.hpp>

namespace {

/* A descriptor's patch may extend past the image's edge, where ORB mirrors the image. The threshold
 * is small because photos often overlap only near their edges. */
constexpr int PATCH_SIZE = 31, EDGE_THRESHOLD = 19;

cv::Mat scale_and_orient(cv::Mat image, int orientation, int max_size) {
    /* Upscaling a small photo gives its features the scales that they would have in a larger
     * copy. */
    const double scale =
        std::min(2.0, static_cast<double>(max_size) / std::max(image.cols, image.rows));
    if (scale < 1 || scale > 1.15) {
        const cv::Size size(std::max(1, cvRound(image.cols * scale)),
                            std::max(1, cvRound(image.rows * scale)));
        /* Area averaging is slow, and needed only where interpolation would skip pixels. */
        cv::resize(image, image, size, 0, 0,
                   scale < 0.6 ? cv::INTER_AREA
                   : scale > 1 ? cv::INTER_CUBIC
                               : cv::INTER_LINEAR_EXACT);
    }
    /* Orientations 5 to 8 are 1 to 4 after a transposition. */
    if (orientation >= 5)
        image = image.t();
    constexpr int flip_codes[] = {1, -1, 0}; /* horizontal, both, vertical */
    if (const int flip = (orientation - 1) % 4)
        cv::flip(image, image, flip_codes[flip - 1]);
    return image;
}

/* The strongest corners cluster in a photo's highest-contrast region, which overlapping photos may
 * not show. Dividing by the square root of the local contrast distributes them more evenly, and
 * still favors textured regions over uniform ones. */
cv::Mat normalize_local_contrast(const cv::Mat &gray) {
    constexpr int shrink = 8;
    const cv::Size coarse_size((gray.cols + shrink - 1) / shrink,
                               (gray.rows + shrink - 1) / shrink);
    /* One allocation, which malloc reuses for the next photo. It would return separate ones to the
     * kernel. */
    const cv::Mat planes(3 * gray.rows, gray.cols, CV_32F);
    cv::Mat values = planes.rowRange(0, gray.rows),
            gain = planes.rowRange(gray.rows, 2 * gray.rows),
            scratch = planes.rowRange(2 * gray.rows, planes.rows);
    cv::Mat detail, mean, contrast, normalized;
    cv::blur(gray, detail, {7, 7});
    cv::absdiff(gray, detail, detail);
    detail.convertTo(scratch, CV_32F);
    gray.convertTo(values, CV_32F);
    cv::resize(scratch, contrast, coarse_size, 0, 0, cv::INTER_AREA);
    cv::resize(values, mean, coarse_size, 0, 0, cv::INTER_AREA);
    cv::GaussianBlur(contrast, contrast, {}, 1.5);
    cv::GaussianBlur(mean, mean, {}, 4);
    cv::sqrt(contrast + 1, contrast);
    cv::divide(5, contrast, contrast);
    cv::resize(contrast, gain, gray.size());
    cv::resize(mean, scratch, gray.size());
    cv::subtract(values, scratch, values);
    cv::multiply(values, gain, values);
    values.convertTo(normalized, CV_8U, 1, 128);
    return normalized;
}

} // namespace

void disable_opencv_threads() {
    cv::setNumThreads(0);
}

vidx_status detect_orb_features(const vidx_context *context, photo image, int max_size,
                                int max_feature_count, int fast_threshold, orb_feature **features,
                                size_t *count, int *longer_side) try {
    const cv::Mat gray = scale_and_orient(cv::Mat(image.height, image.width, CV_8UC1, image.pixels),
                                          image.orientation, max_size);
    std::vector<cv::KeyPoint> keypoints;
    cv::Mat descriptors;
    if (std::min(gray.cols, gray.rows) > 2 * EDGE_THRESHOLD)
        cv::ORB::create(max_feature_count, 1.2F, ORB_LEVEL_COUNT, EDGE_THRESHOLD, 0, 2,
                        cv::ORB::FAST_SCORE, PATCH_SIZE, fast_threshold)
            ->detectAndCompute(normalize_local_contrast(gray), cv::noArray(), keypoints,
                               descriptors);
    *longer_side = std::max(gray.cols, gray.rows);
    *count = keypoints.size();
    VIDX_ALLOCATE(context, *features, *count);
    for (size_t i = 0; i < *count; i++) {
        const cv::KeyPoint &keypoint = keypoints[i];
        (*features)[i] = {{keypoint.pt.x, keypoint.pt.y, keypoint.size, keypoint.angle},
                          keypoint.response,
                          keypoint.octave,
                          {}};
        std::memcpy((*features)[i].descriptor, descriptors.ptr(static_cast<int>(i)),
                    ORB_DESCRIPTOR_BYTES);
    }
    return VIDX_OK;
} catch (const cv::Exception &error) {
    return VIDX_FAIL(context, error.code == cv::Error::StsNoMem ? VIDX_NO_MEMORY : VIDX_BAD_INPUT,
                     "ORB failed: %s", error.err.c_str());
} catch (const std::bad_alloc &) {
    return VIDX_FAIL(context, VIDX_NO_MEMORY, "out of memory");
}
