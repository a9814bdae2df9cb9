# shellcheck shell=bash
# Sourced by every script: moves to the checkout, and offers functions that install what is missing.

set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR=$target
export HOTSPLIT_MODULE=${HOTSPLIT_MODULE:-$target/release/libhotsplit_module.so}
# The release that the upgrade test starts from. tests/src/server.rs has the same default path.
released_commit=db3ae59
released_folder=$target/released-$released_commit
export HOTSPLIT_RELEASED_MODULE=${HOTSPLIT_RELEASED_MODULE:-$released_folder/libhotsplit_module.so}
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

# Builds the released module, unless it is there. Its sources are a workspace of their own, and only the module is kept.
# To save minutes, it starts from a copy of the dependencies that build_module has built, and optimises only those.
build_released_module() {
    [[ ! -f $HOTSPLIT_RELEASED_MODULE ]] || return 0
    local built=$released_folder/libhotsplit_module.so sources=$released_folder/sources
    [[ $HOTSPLIT_RELEASED_MODULE == "$built" ]] || fail "HOTSPLIT_RELEASED_MODULE is not a file: $HOTSPLIT_RELEASED_MODULE"
    has git || fail "git is missing: the upgrade test needs it to build commit $released_commit"
    git cat-file -e "$released_commit^{commit}" ||
        fail "the upgrade test needs commit $released_commit, which this clone lacks: run git fetch --unshallow," \
            "or set HOTSPLIT_RELEASED_MODULE to a build of it"
    rm -rf "$sources"
    mkdir -p "$sources/target"
    cp -a "$target/release" "$sources/target"
    git archive "$released_commit" | tar -x -C "$sources"
    (
        cd "$sources"
        # Cargo would take the copy's builds of these two for up to date.
        cargo clean --quiet --release --target-dir target -p hotsplit -p hotsplit-module
        cargo build --release --locked --target-dir target -p hotsplit-module \
            --config=profile.release.package.{hotsplit,hotsplit-module}.opt-level=0
    )
    mv "$sources/target/release/libhotsplit_module.so" "$built"
    rm -rf "$sources"
}

# Builds the module and a program of tests/src/bin, into $target/release.
build_program() {
    set_up
    build_module
    cargo build --release -p hotsplit-tests --bin "$1"
}

# Runs all of them, or those whose names contain one of the arguments.
run_e2e_tests() {
    cargo test --workspace --test e2e -- --test-threads 6 "$@"
}
