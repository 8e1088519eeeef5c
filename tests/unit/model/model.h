/* The oracle of the model-based test: plain arrays of the items that an index must hold. */
#pragma once

#include "../support.h"

#define MODEL_PATH "model"

constexpr int MAX_IDS = 1200;
constexpr int DIMENSION = 6;
constexpr int GROUP_COUNT = 4;

typedef enum accuracy { EXACT, EXACT_SCORES, ESTIMATES } accuracy;

typedef struct backend {
    const char *settings;
    accuracy accuracy;
} backend;

/* The first is nullptr, for no group. */
extern const char *const groups[GROUP_COUNT];

typedef struct item {
    bool is_live, has_name; /* an item's name is its id in decimal */
    float vector[DIMENSION];
    const char *group;
} item;

typedef struct model {
    generator random;
    const backend *backends, *current_backend;
    size_t backend_count;
    int64_t id_count;
    vidx_index *index, *other_handle;
    item items[MAX_IDS];
    bool has_operator;
    /* State that operator actions have saved: */
    bool has_old_catalog;
    const backend *backed_up_backend; /* or nullptr, if there is no backup */
    item backed_up_items[MAX_IDS];
    bool has_unknown_files; /* from after a backup that was unpacked over them */
    uint64_t repair_count;
} model;

static inline uint64_t draw_below(model *self, uint64_t bound) {
    return random_below(&self->random, bound);
}

/* A vidx_original_visitor. */
vidx_status copy_vector(void *copy, vidx_item_type type, const void *values, size_t rows,
                        uint32_t dimension);

/* An add, a replacement or a removal through self->index. */
void apply_random_write(model *self);

/* Copies, backs up, restores, kills or corrupts. The model must be in shared memory. */
void apply_operator_action(model *self);
