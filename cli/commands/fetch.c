/* The command `fetch`. Files are downloaded into a staging directory and installed together, so a
 * model directory never mixes two commits. */
#include "base/files.h"
#include "commands/commands.h"
#include "extract-onnx/external_data.h"
#include "extract-onnx/model_files.h"
#include "fetch/hub.h"
#include "support/filesystem.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define STAGING_DIRECTORY ".partial"
#define COMMIT_FILE ".commit"

typedef struct model_file {
    const char *name;
    const char *source_path; /* null to delete the installed file */
} model_file;

typedef struct model_download {
    hub_repository repository;
    const char *directory, *staging_directory;
    model_file *files; /* in the order of installation */
    size_t file_count;
} model_download;

static void add_file(model_download *self, model_file file) {
    self->files =
        require_memory(arena_extend(&process_arena, self->files, self->file_count, sizeof file));
    self->files[self->file_count++] = file;
}

/* Installation deletes these, as another commit's copy could take precedence. */
static void exclude_files(model_download *self, const char *const *names) {
    for (; *names; names++)
        add_file(self, (model_file){*names, nullptr});
}

/* Downloads the first of `names` that the repository has. The caller adds *file to the list. */
static vidx_status download_first_available(model_download *self, const char *const *names,
                                            model_file *file) {
    for (*file = (model_file){}; *names; names++) {
        file->name = *names;
        TRY(download_hub_file(&self->repository, *names, self->directory, self->staging_directory,
                              &file->source_path));
        if (file->source_path)
            return VIDX_OK;
        exclude_files(self, FILE_NAMES(*names));
    }
    return VIDX_OK;
}

static vidx_status report_missing(const model_download *self, const char *description) {
    return fail(VIDX_NOT_FOUND, "%s has no %s at revision '%s' (HTTP status 404)",
                self->repository.name, description, self->repository.revision);
}

/* Sets *paths to the graph's external data files. */
static vidx_status list_weight_files(const model_file *graph, string_list *paths) {
    SCOPED_ARENA(scope);
    int descriptor;
    uint64_t length;
    TRY(file_open(&scope, graph->source_path, &descriptor, &length));
    void *bytes = mmap(nullptr, length + 1, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return fail_io("cannot read %s", graph->source_path);
    external_data data = {.model_name = graph->name, .model_bytes = bytes, .model_length = length};
    bool is_listed = list_external_files(&data);
    for (size_t i = 0; is_listed && i < data.file_count; i++)
        append_string(paths, format_string("%s", data.files[i].path));
    free_external_data(&data);
    munmap(bytes, length + 1);
    /* The file matches the repository's, so the download itself has succeeded. */
    if (data.is_malformed)
        print_warning("%s", data.error);
    return is_listed || data.is_malformed ? VIDX_OK : fail(VIDX_BAD_INPUT, "%s", data.error);
}

static bool has_file(const model_download *self, const char *name) {
    FOR_EACH (file, self->files, self->file_count)
        if (file->source_path && strcmp(file->name, name) == 0)
            return true;
    return false;
}

static vidx_status download_graph(model_download *self, const char *const *names, bool *exists) {
    model_file graph;
    string_list paths = {};
    TRY(download_first_available(self, names, &graph));
    if (!(*exists = graph.source_path))
        return VIDX_OK;
    TRY(list_weight_files(&graph, &paths));
    FOR_EACH (path, paths.strings, paths.count) {
        model_file weights;
        if (has_file(self, *path))
            continue;
        TRY(download_first_available(self, FILE_NAMES(*path), &weights));
        if (!weights.source_path)
            return report_missing(
                self, format_string("%s, which %s refers to,", weights.name, graph.name));
        add_file(self, weights);
    }
    add_file(self, graph);
    return VIDX_OK;
}

/* Checked before the large downloads. Also detects a proxy's error page in place of the file. */
static bool is_supported_config(const char *path) {
    const char *text = read_trimmed_file(path, 1 << 20);
    return text && strstr(text, "\"model_type\"") &&
           (strstr(text, "\"clip\"") || strstr(text, "\"dinov2"));
}

static vidx_status download_configs(model_download *self) {
    model_file config, preprocessor;
    TRY(download_first_available(self, CONFIG_FILES, &config));
    if (!config.source_path)
        return report_missing(self, config.name);
    if (!is_supported_config(config.source_path)) {
        remove_directory(self->staging_directory);
        return fail(VIDX_BAD_INPUT, "%s of %s is not the config of a CLIP or DINOv2 model",
                    config.name, self->repository.name);
    }
    add_file(self, config);
    TRY(download_first_available(self, PREPROCESSOR_FILES, &preprocessor));
    if (!preprocessor.source_path)
        return report_missing(self, *PREPROCESSOR_FILES);
    add_file(self, preprocessor);
    return VIDX_OK;
}

static vidx_status download_model(model_download *self) {
    model_file tokenizer;
    bool has_text_graph = false, has_image_graph = false;
    TRY(download_configs(self));
    TRY(download_first_available(self, TOKENIZER_FILES, &tokenizer));
    if (tokenizer.source_path) {
        add_file(self, tokenizer);
        TRY(download_graph(self, TEXT_GRAPH_FILES, &has_text_graph));
    } else {
        exclude_files(self, TEXT_GRAPH_FILES);
    }
    /* Without a text graph, only the combined graph can embed text. */
    if (has_text_graph)
        TRY(download_graph(self, VISION_GRAPH_FILES, &has_image_graph));
    if (!has_image_graph)
        TRY(download_graph(self, COMBINED_GRAPH_FILES, &has_image_graph));
    if (!has_text_graph && has_image_graph)
        exclude_files(self, VISION_GRAPH_FILES);
    else if (!has_text_graph)
        TRY(download_graph(self, VISION_GRAPH_FILES, &has_image_graph));
    return has_image_graph
               ? VIDX_OK
               : report_missing(self,
                                "model.onnx or vision_model.onnx, in onnx/ or at the top level,");
}

static vidx_status write_commit(const model_download *self) {
    const char *path = format_string("%s/" COMMIT_FILE, self->directory);
    if (self->repository.commit)
        return write_text_file(path, "we", format_string("%s\n", self->repository.commit));
    unlink(path);
    return VIDX_OK;
}

/* The commit is recorded first, so that the next run completes an interrupted installation. */
static vidx_status install_files(const model_download *self) {
    TRY(write_commit(self));
    FOR_EACH (file, self->files, self->file_count) {
        char *path = format_string("%s/%s", self->directory, file->name);
        bool is_replaced =
            file->source_path && strcmp(file->source_path, path) != 0 && access(path, F_OK) == 0;
        if (file->source_path)
            create_parent_directories(path);
        /* Two locations, such as "a" and "./a", may name a file that has already been moved. */
        if ((file->source_path ? rename(file->source_path, path) : unlink(path)) != 0 &&
            errno != ENOENT)
            return fail_io("cannot write %s", path);
        if (is_replaced && self->repository.commit)
            print_message("Replaced %s, which was corrupt or from another commit.", file->name);
    }
    remove_directory(self->staging_directory);
    return VIDX_OK;
}

static bool has_installed_file(const model_download *self, const char *const *names) {
    while (*names && access(format_string("%s/%s", self->directory, *names), F_OK) != 0)
        names++;
    return *names;
}

/* Another commit would change the fingerprint, so the default is the installed one. */
static const char *get_default_revision(const model_download *self) {
    const char *commit =
        read_trimmed_file(format_string("%s/" COMMIT_FILE, self->directory), PATH_MAX);
    return commit && is_commit_hash(commit) ? commit : "main";
}

static vidx_status fetch_model(model_download *self, const char *name, const char *revision) {
    char *directory;
    TRY(open_hub_repository(name, revision, &self->repository));
    TRY(vidx_model_folder(name, &directory));
    self->directory = adopt_allocation(directory);
    self->staging_directory = format_string("%s/" STAGING_DIRECTORY, directory);
    create_parent_directories(format_string("%s/", directory));
    /* The lock serializes downloads of a model, and ends with the process. */
    int descriptor = open(directory, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || flock(descriptor, LOCK_EX) != 0)
        return fail_io("cannot write to %s", directory);
    if (!revision)
        self->repository.revision = get_default_revision(self);
    vidx_status status = download_model(self);
    if (status == VIDX_OK)
        return install_files(self);
    if (revision || !self->repository.is_unreachable ||
        !(has_installed_file(self, VISION_GRAPH_FILES) ||
          has_installed_file(self, COMBINED_GRAPH_FILES)))
        return status;
    print_warning("keeping the installed model unverified: %s", take_error_message(status));
    return VIDX_OK;
}

static bool is_model_name(const char *name) {
    int end = 0;
    sscanf(name, "%*[A-Za-z0-9_-]/%*[A-Za-z0-9_.-]%n", &end);
    return end && !name[end] && !strstr(name, "/.");
}

enum { REVISION, OPTION_COUNT };

static const command_option options[OPTION_COUNT] = {
    [REVISION] = {"revision", "REVISION",
                  "a branch, tag or commit; by default the installed commit, or else main"},
};

static vidx_status run(invocation *call) {
    const char *name = call->arguments.count ? call->arguments.strings[0] : VIDX_DEFAULT_MODEL,
               *revision = get_option(call, REVISION);
    if (!is_model_name(name))
        return fail(VIDX_BAD_CONFIG, "a model is named OWNER/NAME, as on Hugging Face, not '%s'",
                    name);
    if (revision && (!*revision || *revision == '.'))
        return fail(VIDX_BAD_CONFIG, "--revision is '%s', expected a branch, tag or commit",
                    revision);
    model_download download = {};
    TRY(fetch_model(&download, name, revision));
    const char *commit = download.repository.commit;
    print_message("%s%s%s is in %s.", name, commit ? " at commit " : "", commit ? commit : "",
                  download.directory);
    return VIDX_OK;
}

const command_spec fetch_command = {
    .name = "fetch",
    .usage = "[OWNER/NAME] [--revision REVISION]",
    .summary = "Download a model for semantic photo search",
    .details =
        "Downloads a CLIP or DINOv2 model in ONNX form from Hugging Face, or from HF_ENDPOINT.\n"
        "The default is " VIDX_DEFAULT_MODEL ", of about 600 MB. A repeated command resumes\n"
        "a download and replaces corrupt files. A gated or private model needs HF_TOKEN.",
    .examples = "  vidx fetch\n  vidx fetch Xenova/dinov2-small --revision main\n",
    .options = options,
    .option_count = OPTION_COUNT,
    .argument_count = {0, 1},
    .run = run,
};
