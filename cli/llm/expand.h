/* Query expansion: searches with a text and a language model's paraphrases of it. */
#pragma once

#include "support/command.h"

constexpr size_t MAX_EXPANSIONS = 32;

/* Like vidx_search for texts. If the model fails, prints a warning and searches with the text
 * alone. *report describes the last text. */
vidx_status search_expanded(const invocation *call, string_list texts, size_t expansion_count,
                            const vidx_search_options *options, vidx_receiver callback,
                            void *user_data, vidx_search_report *report);
