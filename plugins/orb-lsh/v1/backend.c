#include "v1.h"

#include <vidx/defaults.h>

static const vidx_parameter parameters[PARAMETER_COUNT] = {
    [MAX_FEATURES_PER_SET] = {"max_features_per_set", VIDX_INTEGER, 0, "512", 1,
                              MAX_SAMPLED_FEATURES, nullptr,
                              "Number of leading features of a photo that are indexed and queried"},
    [MAX_BUCKET_POSTINGS] = {"max_bucket_postings", VIDX_INTEGER, 0, "256", 1, 4096, nullptr,
                             "Queries ignore a bucket with more live postings than this"},
};

static void compute_fingerprint(const vidx_context *context, uint8_t digest[VIDX_SHA256_BYTES]) {
    const uint32_t fields[] = {1,
                               TABLE_COUNT,
                               KEY_BITS,
                               (uint32_t)context->values[MAX_FEATURES_PER_SET].integer,
                               (uint32_t)context->values[MAX_BUCKET_POSTINGS].integer,
                               MAX_SEGMENT_SETS};
    uint8_t bytes[8 + sizeof fields] = "L3DVICF1";
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        vidx_put_u32(bytes + 8 + 4 * i, fields[i]);
    context->host->sha256(context, bytes, sizeof bytes, digest);
}

/* Merging changes no result, and keeps a full index within MAX_SEGMENTS. */
static vidx_action plan_maintenance(const vidx_context *context, const vidx_statistics *statistics,
                                    bool *selected_segments) {
    if (statistics->segment_count <= MAX_SEGMENTS)
        return vidx_plan_tiers(context, statistics, selected_segments);
    for (uint32_t i = 0; i < statistics->segment_count; i++)
        selected_segments[i] = statistics->live[i] < MAX_SEGMENT_SETS;
    return VIDX_MERGE;
}

const vidx_backend lsh1_backend = {
    .plugin = {sizeof(vidx_backend), VIDX_ABI, VIDX_BACKEND, 1, "orb-lsh", parameters,
               PARAMETER_COUNT},
    .item_type = VIDX_FEATURE_SETS,
    .metrics = {VIDX_EVIDENCE},
    .segment_items = MAX_SEGMENT_SETS,
    .capacity = (uint64_t)MAX_SEGMENT_SETS * MAX_SEGMENTS,
    .max_k = 256,
    .build = lsh1_build,
    .serialize = lsh1_serialize,
    .query = lsh1_query,
    .verify = vidx_verify_by_rebuilding,
    .open = lsh1_open,
    .plan = plan_maintenance,
    .admit = validate_descriptors,
    .fingerprint = compute_fingerprint,
    .convincing_evidence = 20,
};
