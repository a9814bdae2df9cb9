# shellcheck shell=bash
# Sourced by every script: moves to the checkout, and offers functions that install what is missing.

set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR=$target
export HOTSPLIT_MODULE=${HOTSPLIT_MODULE:-$target/release/libhotsplit_module.so}
# Debian keeps haproxy in /usr/sbin, and rustup keeps cargo in the home folder.
export PATH=$PATH:/usr/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Debian starts a server when it installs one, unless policy-rc.d forbids it, and again at each boot.
install_as_root() {
    local policy=/usr/sbin/policy-rc.d package
    if [[ ! -e $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    for package; do
        if [[ $package =~ ^(redis-server|haproxy)$ && -d /run/systemd/system ]]; then
            systemctl disable --now "$package"
        fi
    done
}

install_packages() {
    (($#)) || return 0
    has apt-get || fail "install these packages, or your system's equivalents: $*"
    local become_root=()
    if ((EUID != 0)); then
        has sudo || fail "as root, run: apt-get install $*"
        become_root=(sudo)
    fi
    echo "Installing $*" >&2
    "${become_root[@]}" bash -ec "$(declare -f install_as_root); install_as_root \"\$@\"" install "$@" >&2
}

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

# What it takes to build the module and run a cluster.
set_up() {
    has cargo || fail "cargo is missing: install Rust $(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml) or newer with rustup"
    local missing=()
    if [[ -n ${HOTSPLIT_SERVER:-} ]]; then
        has "$HOTSPLIT_SERVER" || fail "HOTSPLIT_SERVER is not a program: $HOTSPLIT_SERVER"
    else
        has redis-server || missing+=(redis-server)
    fi
    has cc || missing+=(gcc libc6-dev)
    has_libclang || missing+=(libclang-dev)
    install_packages "${missing[@]}"
}

set_up_for_tests() {
    set_up
    local missing=() program
    for program in haproxy openssl shellcheck npm; do
        has "$program" || missing+=("$program")
    done
    has node || missing+=(nodejs)
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    install_packages "${missing[@]}"
}

# On its own, so that it gets none of the features that the tests ask of shared dependencies.
build_module() {
    cargo build --release -p hotsplit-module
}

# Builds the module and a program of tests/src/bin, into $target/release.
build_program() {
    set_up
    build_module
    cargo build --release -p hotsplit-tests --bin "$1"
}

# Builds $target/debug/cluster, from the same dependencies as the tests.
build_launcher() {
    cargo build --workspace --bin cluster
}

run_e2e_tests() {
    cargo test --workspace --test e2e -- --test-threads 6
}
