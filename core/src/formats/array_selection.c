/* Choosing one array of a container. */
#include "formats/array_formats.h"

typedef struct array_list {
    memory_arena *arena;
    array_description *arrays;
    size_t count;
    vidx_status status;
} array_list;

shape_string format_shape(const array_description *array) {
    shape_string shape = {"("};
    size_t length = 1;
    for (uint32_t axis = 0; axis < array->rank && length < sizeof shape.text - 24; axis++)
        length += (size_t)snprintf(shape.text + length, sizeof shape.text - length, "%s%" PRIu64,
                                   axis ? ", " : "", array->shape[axis]);
    shape.text[length] = ')';
    return shape;
}

static vidx_status append_array(array_list *list, array_description array) {
    if (list->count == MAX_ARRAY_COUNT)
        return fail(VIDX_LIMIT, "the file has more than %u arrays; select one with FILE:NAME",
                    MAX_ARRAY_COUNT);
    array.name = TRY_ALLOC(arena_copy_string(list->arena, array.name));
    APPEND(list->arena, list->arrays, list->count, array);
    return VIDX_OK;
}

static bool visit_array(void *user_data, const array_description *array) {
    array_list *list = user_data;
    list->status = append_array(list, *array);
    return list->status == VIDX_OK;
}

/* Returns the length of an array that is one row or one column, or else UINT64_MAX. */
static uint64_t get_list_length(const array_description *array) {
    matrix_shape matrix;
    return get_matrix_shape(array, &matrix) && (matrix.rows == 1 || matrix.columns == 1)
               ? matrix.rows * matrix.columns
               : UINT64_MAX;
}

static bool matches_role(const array_description *array, array_role role) {
    /* A non-numeric matrix counts too, which makes the choice ambiguous. */
    if (role == ROLE_VECTORS)
        return array->rank && !is_string_element(array->element) &&
               (is_numeric_element(array->element) || array->rank > 1);
    return get_list_length(array) != UINT64_MAX &&
           (role == ROLE_IDS ? is_integer_element(array->element)
                             : is_string_element(array->element));
}

/* Whether `other` has one value for each row of `matrix`, as ids and labels do. */
static bool is_row_attribute(const array_description *other, const array_description *matrix) {
    matrix_shape shape;
    return matrix->rank > 1 && get_matrix_shape(matrix, &shape) && shape.columns > 1 &&
           other->shape[0] == shape.rows && get_list_length(other) == shape.rows;
}

static const array_description *find_only_candidate(const array_list *list, array_role role) {
    if (list->count == 1)
        return list->arrays; /* even if its type is wrong, so that the error names the type */
    const array_description *candidate = nullptr;
    FOR_EACH (array, list->arrays, list->count)
        if (matches_role(array, role) && (!candidate || is_row_attribute(candidate, array)))
            candidate = array;
    for (size_t i = 0; candidate && i < list->count; i++) {
        const array_description *other = &list->arrays[i];
        /* Next to a 1-D array of numbers, a 1-D array of objects is likely to hold the vectors. */
        bool is_candidate =
            matches_role(other, role) ||
            (role == ROLE_VECTORS && candidate->rank == 1 && other->element.kind == KIND_OBJECT);
        if (other != candidate && is_candidate && !is_row_attribute(other, candidate))
            return nullptr;
    }
    return candidate;
}

static vidx_status reject_selection(const array_file *file, array_role role,
                                    const array_list *list) {
    constexpr size_t MAX_LISTED_COUNT = 8;
    static const char *const role_names[] = {
        [ROLE_VECTORS] = "vectors", [ROLE_IDS] = "ids", [ROLE_NAMES] = "names"};
    if (!list->arrays)
        return fail(VIDX_BAD_INPUT, "the file has no arrays");
    SCOPED_ARENA(scope);
    const char *listing = "";
    for (size_t i = 0; i < vidx_min(list->count, MAX_LISTED_COUNT); i++)
        listing =
            TRY_PRINTF(&scope, "%s%s'%.80s' %s %s", listing, i ? ", " : "", list->arrays[i].name,
                       format_shape(&list->arrays[i]).text, list->arrays[i].type_name);
    const char *ellipsis = list->count > MAX_LISTED_COUNT ? ", ..." : "";
    if (*file->selected_name)
        return fail(VIDX_BAD_INPUT, "the file has no array named '%s'; it has %s%s",
                    file->selected_name, listing, ellipsis);
    return fail(VIDX_BAD_INPUT,
                "the array of %s is ambiguous, since the file has %zu arrays: %s%s. Select one "
                "with %s:NAME",
                role_names[role], list->count, listing, ellipsis, file->path);
}

vidx_status select_array(memory_arena *arena, const array_file *file, array_request request,
                         array_lister list_arrays, void *container, array_description *out_array) {
    SCOPED_ARENA(scope);
    array_list list = {.arena = &scope};
    const char *name = *file->selected_name ? file->selected_name : request.default_name;
    if (name)
        TRY(list_arrays(container, name, visit_array, &list));
    TRY(list.status);
    const array_description *selected = list.arrays;
    if (!list.count) {
        TRY(list_arrays(container, nullptr, visit_array, &list));
        TRY(list.status);
        selected = *file->selected_name ? nullptr : find_only_candidate(&list, request.role);
    }
    if (!selected)
        return reject_selection(file, request.role, &list);
    *out_array = *selected;
    out_array->name = TRY_ALLOC(arena_copy_string(arena, selected->name));
    return VIDX_OK;
}
