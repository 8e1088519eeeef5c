#include "llm/request_id.h"

#include "output/json.h"

static void append_byte(id_scanner *self, char byte) {
    if (self->depth == 1 && self->token_length <= MAX_ID_BYTES)
        self->token[self->token_length++] = byte;
}

static void end_token(id_scanner *self, bool is_key) {
    self->token[self->token_length <= MAX_ID_BYTES ? self->token_length : 0] = '\0';
    if (self->is_id_value)
        memcpy(self->id, self->token, strlen(self->token) + 1);
    self->is_id_value = is_key && strcmp(self->token, "\"id\"") == 0;
    self->token_length = 0;
}

void scan_request_byte(id_scanner *self, char byte) {
    if (self->is_in_string) {
        self->is_in_string = self->is_escaped || byte != '"';
        self->is_escaped = !self->is_escaped && byte == '\\';
        append_byte(self, byte);
    } else if (byte == '{' || byte == '[') {
        self->depth++;
    } else if (byte == ':' || byte == ',' || byte == '}' || byte == ']') {
        if (self->depth == 1)
            end_token(self, byte == ':');
        self->depth -= self->depth && (byte == '}' || byte == ']');
    } else if (byte != ' ' && byte != '\t' && byte != '\r') {
        self->is_in_string = byte == '"';
        append_byte(self, byte);
    }
}

const char *get_request_id(const id_scanner *self) {
    json_auto_t *id = parse_json(self->id, strlen(self->id),
                                 JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL);
    return json_is_string(id) || json_is_number(id) ? self->id : nullptr;
}
