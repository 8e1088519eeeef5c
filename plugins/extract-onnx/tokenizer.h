/* CLIP's byte-pair encoding (BPE) tokenizer, read from a tokenizer.json. */
#pragma once

#include <jansson.h>
#include <vidx/plugin.h>

constexpr int MAX_TEXT_BYTES = 16384;

typedef struct tokenizer {
    json_t *vocabulary;  /* token -> id */
    json_t *merge_ranks; /* "LEFT RIGHT" -> rank; the lowest rank merges first */
    int64_t start, end;  /* ids of the start and end tokens */
} tokenizer;

/* Call tokenizer_close after a failure too. */
vidx_status tokenizer_open(const vidx_context *context, const vidx_file *file, tokenizer *self);
void tokenizer_close(tokenizer *self);

typedef struct token_list {
    int64_t *ids;
    size_t count;
    size_t max_count; /* at least 2; longer text is truncated */
} token_list;

/* Sets out->ids and out->count. The first id is self->start, and the last is self->end. */
vidx_status tokenize(const vidx_context *context, const tokenizer *self, const char *text,
                     size_t length, token_list *out);
