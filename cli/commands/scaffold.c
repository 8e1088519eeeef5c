/* `vidx plugin new`, which creates a project from the flat backend's source. */
#include "commands/commands.h"
#include "support/filesystem.h"

#include <sys/stat.h>

/* ccache 4.7 misses changes to embedded files unless the source mentions __TIME__. */
static const unsigned char flat_source[] = {
#embed "flat/flat.c" suffix(, 0)
};

static const unsigned char meson_template[] = {
#embed "scaffold.meson.in" suffix(, 0)
};

static const char *replace_all(const char *text, const char *old, const char *replacement) {
    const char *match = strstr(text, old);
    return match ? format_string("%.*s%s%s", (int)(match - text), text, replacement,
                                 replace_all(match + strlen(old), old, replacement))
                 : text;
}

static vidx_status create_project_file(const char *directory, const char *name, const char *text) {
    return write_text_file(format_string("%s/%s", directory, name), "wx", text);
}

static vidx_status write_project(const char *directory, const char *kind) {
    const char *source = format_string("/* %s: a vidx backend. It starts as exhaustive search.%s",
                                       kind, strchr((const char *)flat_source, '\n'));
    source = replace_all(source, ".kind = \"flat\"", format_string(".kind = \"%s\"", kind));
    source = replace_all(source, "[flat]", format_string("[%s]", kind));
    source =
        replace_all(source, "VIDXFLAT", format_string("%.8s", format_string("%s--------", kind)));
    source = replace_all(source, ".version = 1,",
                         ".version = 0, /* in development; the manifest must agree */");
    source = replace_all(source, ".exact = true,",
                         ".exact = true, /* remove this if results become approximate */");
    if (mkdir(directory, 0777) != 0)
        return fail_io("cannot create %s", directory);
    TRY(create_project_file(directory, format_string("%s.c", kind), source));
    TRY(create_project_file(directory, "meson.build",
                            replace_all((const char *)meson_template, "@KIND@", kind)));
    return create_project_file(
        directory, format_string("%s.ini.in", kind),
        format_string("[plugin]\nkind = %s\nversion = 0\nabi = %d\nlibrary = @LIBRARY@\n"
                      "summary = A backend in development\n",
                      kind, VIDX_ABI));
}

vidx_status scaffold_plugin(const char *directory) {
    const char *slash = strrchr(directory, '/'), *kind = slash ? slash + 1 : directory;
    if (*kind < 'a' || *kind > 'z' ||
        kind[strspn(kind, "abcdefghijklmnopqrstuvwxyz0123456789-_")] ||
        strcmp(kind, "index") == 0 || strcmp(kind, "extract") == 0 ||
        strncmp(kind, "extract-", 8) == 0)
        return fail(
            VIDX_BAD_CONFIG,
            "'%s' cannot be a backend's kind: expected a lower-case letter, then lower-case "
            "letters, digits, - and _; 'index', 'extract' and 'extract-*' are reserved",
            kind);
    TRY(write_project(directory, kind));
    print_message("Wrote %s. In that directory, run:", directory);
    print_message("  meson setup build && meson compile -C build");
    print_message("  vidx plugin check build/%s.ini", kind);
    print_message("  VIDX_PLUGIN_PATH=$PWD/build vidx compare hn-exact %s --data VECTORS.npy",
                  kind);
    return VIDX_OK;
}
