#!/usr/bin/env bash
# Unpacks an arm64 Python, Puna's dependencies and an emulator into .venv-arm, from Debian's
# packages and PyPI. It is for x86-64 Debian, and installs nothing on the system.
# Then run: pytest tests/other_cpus/slow
set -euo pipefail
root="$(cd "$(dirname "$0")/../../.." && pwd)/.venv-arm"
mkdir -p "$root"/apt/{lists,archives}/partial
cd "$root/apt" && touch status

# With a state of its own, apt takes this for an arm64 system that has nothing installed yet.
apt=(apt-get -qq -o Dir::State="$PWD" -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD"
     -o APT::Architecture=arm64 -o APT::Architectures=arm64,amd64 -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
(cd archives && "${apt[@]}" download qemu-user-static:amd64)
for package in archives/*.deb; do dpkg -x "$package" "$root"; done

# This installs Puna too, but the tests put the sources ahead of that copy.
python3 -m pip install --quiet --upgrade --no-compile --target "$root/packages" --only-binary :all: \
    --python-version "$(readlink "$root/usr/bin/python3" | tr -d a-z)" \
    --platform=manylinux{_2_31,_2_28,2014}_aarch64 "$root/.."
