/* bare-orb JPEG...: a minimal baseline that decodes large photos and extracts ORB features. */
#include <cstdio>
#include <jpeglib.h>
#include <opencv2/features2d.hpp>

int main(int argc, char **argv) try {
    cv::setNumThreads(0);
    const auto orb = cv::ORB::create(3400);
    orb->setFastThreshold(14);
    orb->setScoreType(cv::ORB::FAST_SCORE);
    for (int i = 1; i < argc; i++) {
        FILE *file = std::fopen(argv[i], "rb");
        if (!file)
            return 1;
        jpeg_error_mgr errors;
        jpeg_decompress_struct decoder;
        decoder.err = jpeg_std_error(&errors);
        jpeg_create_decompress(&decoder);
        jpeg_stdio_src(&decoder, file);
        jpeg_read_header(&decoder, TRUE);
        decoder.out_color_space = JCS_GRAYSCALE;
        decoder.scale_denom = 4;
        jpeg_start_decompress(&decoder);
        cv::Mat gray(static_cast<int>(decoder.output_height),
                     static_cast<int>(decoder.output_width), CV_8UC1),
            descriptors;
        for (int y = 0; y < gray.rows; y++) {
            JSAMPROW row = gray.ptr(y);
            jpeg_read_scanlines(&decoder, &row, 1);
        }
        jpeg_destroy_decompress(&decoder);
        std::fclose(file);
        std::vector<cv::KeyPoint> keypoints;
        orb->detectAndCompute(gray, cv::noArray(), keypoints, descriptors);
    }
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
