#include "tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define START_TOKEN "<|startoftext|>"
#define END_TOKEN "<|endoftext|>"
#define WORD_END "</w>"

constexpr int MAX_PAIR_BYTES = 1024;

/* Older files write a merge as "a b", and newer ones as ["a", "b"]. */
static bool add_merge(tokenizer *self, const json_t *merge, size_t rank) {
    char joined[MAX_PAIR_BYTES];
    const char *pair = json_string_value(merge),
               *left = json_string_value(json_array_get(merge, 0)),
               *right = json_string_value(json_array_get(merge, 1));
    if (left && right && snprintf(joined, sizeof joined, "%s %s", left, right) < MAX_PAIR_BYTES)
        pair = joined;
    return pair && json_object_set_new_nocheck(self->merge_ranks, pair,
                                               json_integer((json_int_t)rank)) == 0;
}

vidx_status tokenizer_open(const vidx_context *context, const vidx_file *file, tokenizer *self) {
    json_error_t error;
    json_auto_t *root = json_loadb((const char *)file->bytes, file->length, 0, &error);
    const json_t *model = json_object_get(root, "model"),
                 *merges = json_object_get(model, "merges");
    *self = (tokenizer){json_incref(json_object_get(model, "vocab")), .merge_ranks = json_object()};
    if (!root)
        return VIDX_FAIL(context, VIDX_BAD_CONFIG, "tokenizer.json:%d: %s", error.line, error.text);
    const char *suffix = json_string_value(json_object_get(model, "end_of_word_suffix"));
    const json_t *start = json_object_get(self->vocabulary, START_TOKEN),
                 *end = json_object_get(self->vocabulary, END_TOKEN);
    bool is_clip = suffix && strcmp(suffix, WORD_END) == 0 && json_is_integer(start) &&
                   json_is_integer(end) && json_is_array(merges);
    for (size_t rank = 0; is_clip && rank < json_array_size(merges); rank++)
        is_clip = add_merge(self, json_array_get(merges, rank), rank);
    self->start = json_integer_value(start);
    self->end = json_integer_value(end);
    return is_clip ? VIDX_OK
                   : VIDX_FAIL(context, VIDX_BAD_CONFIG,
                               "tokenizer.json is not a CLIP tokenizer: expected valid merges, "
                               "end_of_word_suffix " WORD_END ", and ids for " START_TOKEN
                               " and " END_TOKEN);
}

void tokenizer_close(tokenizer *self) {
    json_decref(self->vocabulary);
    json_decref(self->merge_ranks);
    *self = (tokenizer){};
}

typedef struct bpe_encoder {
    const tokenizer *tokenizer;
    token_list *out;
    char *mapped_word;       /* the current word, after map_byte_to_character */
    uint32_t *token_offsets; /* into mapped_word, with one more for its end */
    json_int_t *pair_ranks;  /* of merging each token with the next */
} bpe_encoder;

/* One id is reserved for the end token. */
static bool has_capacity(const token_list *out) {
    return out->count + 1 < out->max_count;
}

static void append_token(token_list *out, int64_t id) {
    if (has_capacity(out))
        out->ids[out->count++] = id;
}

/* Byte-level BPE maps each byte to a printable character: itself, or else one from U+0100 on. */
static int32_t map_byte_to_character(uint8_t byte) {
    return byte <= ' '                  ? 256 + byte
           : byte == 173                ? 323
           : byte >= 127 && byte <= 160 ? 162 + byte
                                        : byte;
}

static void rank_pair(const bpe_encoder *self, size_t left) {
    char pair[MAX_PAIR_BYTES];
    const uint32_t *offsets = self->token_offsets + left;
    int length = snprintf(pair, sizeof pair, "%.*s %.*s", (int)(offsets[1] - offsets[0]),
                          self->mapped_word + offsets[0], (int)(offsets[2] - offsets[1]),
                          self->mapped_word + offsets[1]);
    const json_t *rank =
        length < MAX_PAIR_BYTES ? json_object_get(self->tokenizer->merge_ranks, pair) : nullptr;
    self->pair_ranks[left] = rank ? json_integer_value(rank) : INT64_MAX;
}

static size_t split_into_bytes(const bpe_encoder *self, const int32_t *word, size_t length) {
    size_t count = 0, end = 0;
    for (size_t i = 0; i < length; i++) {
        uint8_t bytes[4];
        for (ssize_t j = 0, size = utf8proc_encode_char(word[i], bytes); j < size; j++) {
            self->token_offsets[count++] = (uint32_t)end;
            end += utf8proc_encode_char(map_byte_to_character(bytes[j]),
                                        (uint8_t *)self->mapped_word + end);
        }
    }
    self->token_offsets[count] =
        (uint32_t)(stpcpy(self->mapped_word + end, WORD_END) - self->mapped_word);
    return count;
}

static void encode_word(const bpe_encoder *self, const int32_t *word, size_t length) {
    size_t count = split_into_bytes(self, word, length);
    for (size_t i = 0; i + 1 < count; i++)
        rank_pair(self, i);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++)
            best = self->pair_ranks[i] < self->pair_ranks[best] ? i : best;
        if (self->pair_ranks[best] == INT64_MAX)
            break;
        size_t moved_count = --count - best;
        memmove(self->token_offsets + best + 1, self->token_offsets + best + 2,
                moved_count * sizeof *self->token_offsets);
        memmove(self->pair_ranks + best, self->pair_ranks + best + 1,
                (moved_count - 1) * sizeof *self->pair_ranks);
        if (best)
            rank_pair(self, best - 1);
        if (best + 1 < count)
            rank_pair(self, best);
    }
    for (const uint32_t *offsets = self->token_offsets; offsets < self->token_offsets + count;
         offsets++) {
        const json_t *id = json_object_getn(
            self->tokenizer->vocabulary, self->mapped_word + offsets[0], offsets[1] - offsets[0]);
        append_token(self->out, id ? json_integer_value(id) : self->tokenizer->end);
    }
}

typedef enum character_class { SPACE, LETTER, NUMBER, OTHER } character_class;

static character_class classify_character(int32_t character) {
    const char *category = utf8proc_category_string(character);
    if (*category == 'Z' || (character >= '\t' && character <= '\r') || character == 0x85)
        return SPACE;
    return *category == 'L' ? LETTER : *category == 'N' ? NUMBER : OTHER;
}

/* A word is an English contraction, one digit, a run of letters, or a run of other symbols. */
static size_t get_word_length(const int32_t *text, size_t remaining_count) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++) {
        size_t matched_count = 0;
        while (matched_count < remaining_count && contractions[i][matched_count] &&
               text[matched_count] == contractions[i][matched_count])
            matched_count++;
        if (!contractions[i][matched_count])
            return matched_count;
    }
    size_t length = 1;
    for (character_class first_class = classify_character(*text);
         first_class != NUMBER && length < remaining_count &&
         classify_character(text[length]) == first_class;)
        length++;
    return length;
}

static vidx_status convert_to_lowercase(const vidx_context *context, const uint8_t *text,
                                        size_t length, int32_t **lowercase, size_t *count) {
    constexpr int DOTTED_CAPITAL_I = 0x130;
    constexpr int DOT_ABOVE = 0x307;
    VIDX_ALLOCATE(context, *lowercase, length);
    *count = 0;
    for (size_t offset = 0; offset < length;) {
        int32_t character;
        offset += utf8proc_iterate(text + offset, (ssize_t)(length - offset), &character);
        (*lowercase)[(*count)++] = utf8proc_tolower(character);
        if (character == DOTTED_CAPITAL_I)
            (*lowercase)[(*count)++] = DOT_ABOVE;
    }
    return VIDX_OK;
}

static vidx_status encode_text(const vidx_context *context, bpe_encoder *self, const char *text,
                               size_t length) {
    uint8_t *composed;
    ssize_t size = utf8proc_map((const uint8_t *)text, (ssize_t)length, &composed,
                                UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size < 0)
        return size == UTF8PROC_ERROR_NOMEM
                   ? VIDX_NO_MEMORY
                   : VIDX_FAIL(context, VIDX_BAD_INPUT, "the text is not UTF-8");
    int32_t *lowercase;
    size_t count;
    vidx_status status = convert_to_lowercase(context, composed, (size_t)size, &lowercase, &count);
    free(composed);
    VIDX_TRY(status);
    VIDX_ALLOCATE(context, self->mapped_word, 8 * count + sizeof WORD_END);
    VIDX_ALLOCATE(context, self->token_offsets, 4 * count + 1);
    VIDX_ALLOCATE(context, self->pair_ranks, 4 * count);
    for (size_t offset = 0, word_length; offset < count && has_capacity(self->out);
         offset += word_length) {
        word_length = get_word_length(lowercase + offset, count - offset);
        if (classify_character(lowercase[offset]) != SPACE)
            encode_word(self, lowercase + offset, word_length);
    }
    return VIDX_OK;
}

static bool starts_with(const char *text, const char *end, const char *prefix) {
    return (size_t)(end - text) >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

vidx_status tokenize(const vidx_context *context, const tokenizer *self, const char *text,
                     size_t length, token_list *out) {
    if (length > MAX_TEXT_BYTES)
        return VIDX_FAIL(context, VIDX_LIMIT, "text size is %zu bytes, and the limit is %d", length,
                         MAX_TEXT_BYTES);
    bpe_encoder text_encoder = {self, .out = out};
    VIDX_ALLOCATE(context, out->ids, out->max_count);
    out->count = 0;
    append_token(out, self->start);
    for (const char *end = text + length, *cursor = text; text < end; text = cursor) {
        while (cursor < end && !starts_with(cursor, end, START_TOKEN) &&
               !starts_with(cursor, end, END_TOKEN))
            cursor++;
        VIDX_TRY(encode_text(context, &text_encoder, text, (size_t)(cursor - text)));
        if (cursor < end) {
            bool is_start = starts_with(cursor, end, START_TOKEN);
            append_token(out, is_start ? self->start : self->end);
            cursor += strlen(is_start ? START_TOKEN : END_TOKEN);
        }
    }
    out->ids[out->count++] = self->end;
    return VIDX_OK;
}
