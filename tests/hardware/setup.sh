#!/bin/bash
# Install what the tests marked `hardware` need on Debian 12 (amd64). Safe to run again.
# Xen and the kernel are only unpacked under build/: this machine never boots them.
set -euo pipefail

build="$(cd "$(dirname "$0")/../.." && pwd)/build/hardware"
packages=(
    busybox-static chromium cpio device-tree-compiler gcc gcc-aarch64-linux-gnu
    gcc-mipsel-linux-gnu iputils-ping kmod libc6-dev libc6-dev-arm64-cross libc6-dev-mipsel-cross
    make openssh-client openssh-server qemu-system-arm qemu-system-mips qemu-system-x86 rt-app rt-tests
    stress-ng
)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    local missing=() package
    for package in "${packages[@]}"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    # An unrelated source may be out of reach; the install fails if one that matters is.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "${missing[@]}"
}

# unpack FOLDER ARCHITECTURE METAPACKAGE PATTERN: the metapackage's dependency that matches.
# Following a metapackage keeps this working when Debian replaces the versioned package.
unpack() (
    local folder="$build/$1" architecture=$2 metapackage=$3 pattern=$4 package
    [ ! -d "$folder" ] || return 0
    mkdir -p "$build"
    scratch=$(mktemp -d "$build/.unpack-XXXXXX")
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial cache
    # Private lists leave the system's own architectures as they are.
    local options=(
        -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
        -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)"
    )
    apt-get -qq "${options[@]}" update || true
    package=$(apt-cache "${options[@]}" depends "$metapackage" |
        sed -n "s/^ *Depends: \($pattern\)\$/\1/p" | sed -n 1p)
    if [ -z "$package" ]; then
        echo "setup.sh: apt knows no $metapackage for $architecture; check apt's sources" >&2
        return 1
    fi
    apt-get -qq "${options[@]}" download "$package"
    dpkg-deb -x ./*.deb root
    mv root "$folder"
)

install_packages
unpack xen arm64 xen-system-arm64 'xen-hypervisor-[0-9].*'
unpack linux amd64 linux-image-amd64 'linux-image-[0-9].*'
