#include "output/output.h"

#include <math.h>

constexpr int BUFFERED_ROWS = 4096;

/* Whether a spreadsheet may evaluate the text. Some trim spaces first, and some accept the
 * full-width signs. */
static bool is_formula(const char *text) {
    static const char *const signs[] = {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
    text += strspn(text, " ");
    FOR_EACH (sign, signs, COUNT_OF(signs))
        if (*text == **sign && strncmp(text, *sign, strlen(*sign)) == 0)
            return true;
    return false;
}

/* A record's values include settings, whose numbers are stored as text. */
static bool is_number_in_record(const row_writer *self, const char *text) {
    char *end;
    return self->is_record && !text[strspn(text, "+-.0123456789eE")] &&
           isfinite(strtod(text, &end)) && !*end;
}

/* TSV has enough digits to round-trip a score. */
static void print_cell(FILE *stream, cell value, output_format format) {
    if (value.type == TEXT)
        print_escaped(stream, value.text, true);
    else if (value.type == INTEGER)
        fprintf(stream, "%" PRId64, value.integer);
    else if (value.type == BOOLEAN)
        fputs(value.integer ? "true" : "false", stream);
    else if (value.type == ARRAY)
        print_matrix(stream, value.array);
    else if (value.type == REAL)
        fprintf(stream, "%.*g", format == TSV ? 17 : 6, value.real);
}

static size_t count_characters(const char *utf8) {
    size_t count = 0;
    for (; *utf8; utf8++)
        count += (*utf8 & 0xc0) != 0x80;
    return count;
}

static void print_aligned_row(const row_writer *self, const char *const *texts) {
    int indent = 0;
    for (size_t i = 0; i < self->column_count; i++) {
        if (!self->has_values[i] && !self->is_streaming)
            continue;
        size_t width = count_characters(texts[i]);
        int padding = width < self->widths[i] ? (int)(self->widths[i] - width) : 0;
        bool is_right_aligned = self->is_numeric[i] && !self->is_record;
        if (*texts[i])
            printf("%*s%s", indent + (is_right_aligned ? padding : 0), "", texts[i]);
        indent = (*texts[i] ? (is_right_aligned ? 0 : padding) : indent + padding) + 2;
    }
    putchar('\n');
}

static const char *split_row(const row_writer *self, const char *buffer, const char **texts) {
    for (size_t i = 0; i < self->column_count; buffer += strlen(buffer) + 1)
        texts[i++] = buffer;
    return buffer;
}

static vidx_status flush_rows(row_writer *self, size_t row_count, bool with_header) {
    const char *texts[MAX_COLUMNS];
    if (!row_count)
        return VIDX_OK;
    if (fflush(self->buffer_stream) != 0)
        return fail_no_memory();
    const char *next = self->buffer;
    for (size_t row = 0; row < row_count; row++) {
        next = split_row(self, next, texts);
        for (size_t i = 0; i < self->column_count; i++)
            self->widths[i] = vidx_max(self->widths[i], count_characters(texts[i]));
    }
    if (with_header && !self->is_record) {
        for (size_t i = 0; i < self->column_count; i++)
            self->widths[i] = vidx_max(self->widths[i], strlen(self->columns[i]));
        print_aligned_row(self, self->columns);
    }
    for (next = self->buffer; row_count--; print_aligned_row(self, texts))
        next = split_row(self, next, texts);
    return fseek(self->buffer_stream, 0, SEEK_SET) == 0 ? VIDX_OK : VIDX_IO_ERROR;
}

static vidx_status buffer_row(row_writer *self, const cell *cells) {
    if (!self->buffer_stream &&
        !(self->buffer_stream = open_memstream(&self->buffer, &self->buffer_length)))
        return fail_no_memory();
    for (size_t i = 0; i < self->column_count; i++) {
        print_cell(self->buffer_stream, cells[i], TABLE);
        if (putc_unlocked('\0', self->buffer_stream) == EOF) /* ferror does not report this */
            return fail_no_memory();
        self->is_numeric[i] |= cells[i].type == INTEGER || cells[i].type == REAL;
        self->has_values[i] |= cells[i].type != NO_VALUE;
    }
    if ((self->row_count + 1) % BUFFERED_ROWS)
        return VIDX_OK;
    self->is_streaming = true; /* a column that is empty so far may get values later */
    return flush_rows(self, BUFFERED_ROWS, self->row_count < BUFFERED_ROWS);
}

static void print_tsv_header(const row_writer *self) {
    for (size_t i = 0; i < self->column_count; i++)
        printf("%s%c", self->columns[i], i + 1 < self->column_count ? '\t' : '\n');
}

static vidx_status print_json_row(const row_writer *self, const cell *cells) {
    fputs(self->row_count ? ",\n  " : self->is_record ? "{\n  " : "[\n  ", stdout);
    if (self->is_record)
        return print_json(cells[0]) && fputs(": ", stdout) >= 0 && print_json(cells[1])
                   ? VIDX_OK
                   : VIDX_IO_ERROR;
    for (size_t i = 0; i < self->column_count; i++) {
        printf("%s\"%s\": ", i ? ", " : "{", self->columns[i]);
        if (!print_json(cells[i]))
            return VIDX_IO_ERROR;
    }
    putchar('}');
    return VIDX_OK;
}

vidx_status write_row(row_writer *self, const cell *cells) {
    clear_progress();
    if (self->format == TABLE) {
        TRY(buffer_row(self, cells));
    } else if (self->format == JSON) {
        TRY(print_json_row(self, cells));
    } else {
        if (!self->row_count)
            print_tsv_header(self);
        for (size_t i = 0; i < self->column_count; i++) {
            if (cells[i].type == TEXT && is_formula(cells[i].text) &&
                !is_number_in_record(self, cells[i].text))
                putchar('\\');
            print_cell(stdout, cells[i], TSV);
            putchar(i + 1 < self->column_count ? '\t' : '\n');
        }
    }
    self->row_count++;
    return ferror(stdout) ? VIDX_IO_ERROR : VIDX_OK;
}

vidx_status finish_rows(row_writer *self, vidx_status status) {
    vidx_status flush_status = VIDX_OK;
    clear_progress();
    if (self->format == TABLE)
        flush_status =
            flush_rows(self, self->row_count % BUFFERED_ROWS, self->row_count < BUFFERED_ROWS);
    else if (self->format == TSV && !self->row_count && status == VIDX_OK)
        print_tsv_header(self);
    else if (self->format == JSON && status == VIDX_OK)
        puts(self->is_record ? "\n}" : self->row_count ? "\n]" : "[]");
    if (self->buffer_stream)
        fclose(self->buffer_stream);
    free(self->buffer);
    return status == VIDX_OK ? flush_status : status;
}

row_writer create_record_writer(output_format format) {
    static const char *const columns[] = {"name", "value"};
    return (row_writer){.format = format, .columns = columns, .column_count = 2, .is_record = true};
}

vidx_status print_counts(output_format format, const char *const *names, const uint64_t *counts,
                         size_t count) {
    if (format == TABLE)
        return VIDX_OK;
    row_writer record = create_record_writer(format);
    vidx_status status = VIDX_OK;
    for (size_t i = 0; i < count && status == VIDX_OK; i++)
        status =
            write_row(&record, (cell[]){make_text_cell(names[i]), make_integer_cell(counts[i])});
    return finish_rows(&record, status);
}
