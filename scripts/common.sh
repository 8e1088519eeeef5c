# shellcheck shell=bash
# Shared by the scripts and by CI. Source it.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck disable=SC2034 # used by the scripts that source this file
build_packages=(
    build-essential ninja-build pkg-config python3-venv
    libsqlite3-dev libssl-dev libinih-dev libjansson-dev libhdf5-dev libzip-dev
    libvips-dev libjpeg-dev libopencv-features2d-dev
    libutf8proc-dev libcurl4-openssl-dev libmicrohttpd-dev
)

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs the Debian packages "$@" that are missing. Does nothing without apt-get.
install_packages() {
    command -v apt-get >/dev/null || return 0
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    # apt-get fails while another runs, so concurrent scripts take a lock on this file.
    run_as_root flock "${BASH_SOURCE[0]}" apt-get update -qq >&2
    run_as_root flock "${BASH_SOURCE[0]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

min_onnxruntime_version=1.32.0

# has_current_onnxruntime PREFIX
has_current_onnxruntime() {
    local libraries=("$1"/lib/libonnxruntime.so.*.*)
    [ -f "${libraries[0]}" ] &&
        printf '%s\n' "$min_onnxruntime_version" "${libraries[0]##*.so.}" | sort -CV
}

# install_onnxruntime PREFIX
# Only Microsoft's wheel has the latest library, and it has no headers. The C API is versioned, so
# those of an earlier release work: Debian's from 13 on, or else conda-forge's. Without either,
# this does nothing.
install_onnxruntime() (
    local prefix=$1 staging headers library
    staging=$(mktemp -d "$prefix.XXXXXX") || return
    trap 'rm -rf "$staging"' EXIT
    if apt-cache show libonnxruntime-dev >/dev/null 2>&1; then
        install_packages libonnxruntime-dev || return
        headers=/usr/include/onnxruntime
    elif command -v micromamba >/dev/null; then
        micromamba create -qy --no-deps -p "$staging/conda" -c conda-forge 'onnxruntime-cpp=*=*cpu' || return
        headers=$staging/conda/include/onnxruntime
    else
        return 0
    fi
    install_meson &&
        "$source_dir/build-meson/venv/bin/pip" install -q --no-deps --no-compile --only-binary :all: \
            --target "$staging/wheel" "onnxruntime>=$min_onnxruntime_version" &&
        mkdir -p "$staging/prefix/"{include,lib} &&
        cp -r "$headers" "$staging/prefix/include" &&
        mv "$staging/wheel/onnxruntime/capi/"libonnxruntime*.so* "$staging/prefix/lib" &&
        library=$(basename "$staging/prefix/lib/"libonnxruntime.so.*.*) &&
        ln -s "$library" "$staging/prefix/lib/libonnxruntime.so.1" &&
        ln -s "$library" "$staging/prefix/lib/libonnxruntime.so" &&
        rm -rf "$prefix" &&
        mv "$staging/prefix" "$prefix"
)

# Installs or upgrades ONNX Runtime if possible, and prints the Meson option for it.
prepare_onnxruntime() {
    local prefix=$source_dir/build-onnxruntime
    if ! has_current_onnxruntime "$prefix" &&
        ! pkg-config --atleast-version "$min_onnxruntime_version" libonnxruntime; then
        install_onnxruntime "$prefix" >&2 || return
    fi
    has_current_onnxruntime "$prefix" || prefix=
    echo "-Donnxruntime_prefix=$prefix"
}

# Debian's Meson does not support C23, so the current one goes into a virtual environment.
install_meson() {
    local prefix=$source_dir/build-meson
    if [ ! -x "$prefix/bin/meson" ]; then
        /usr/bin/python3 -m venv "$prefix/venv"
        "$prefix/venv/bin/pip" install -q 'meson>=1.13' >&2
        mkdir -p "$prefix/bin"
        ln -sf ../venv/bin/meson "$prefix/bin/meson"
    fi
}
PATH=$source_dir/build-meson/bin:$PATH

# configure_and_build BUILD_DIRECTORY [MESON OPTIONS...]
configure_and_build() {
    local build_directory=$1 reconfigure_option=()
    shift
    install_meson
    [ ! -f "$build_directory/build.ninja" ] || reconfigure_option=(--reconfigure)
    local log
    log=$(meson setup "${reconfigure_option[@]}" "$build_directory" "$source_dir" "$@") || {
        echo "$log" >&2
        return 1
    }
    ninja -C "$build_directory" --quiet >&2
}
