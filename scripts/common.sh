# shellcheck shell=bash disable=SC2034  # the scripts that source this use its variables

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build
venv=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep/venv
default_model=HuggingFaceTB/SmolLM2-135M-Instruct

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 2
}

# Prints the comment at the top of the running script if the first argument asks for help.
offer_help() {
  [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit 0
}

# One compiler for each core, if there are 2 GiB for each, in the machine and in its container.
job_count() {
  local bytes limit jobs
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  for limit in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$limit" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes >> 31))
  if ((jobs > $(nproc))); then jobs=$(nproc); fi
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
}

# build_sanitized KIND TARGET...: builds in build-KIND, as cmake/sanitize.cmake describes.
build_sanitized() {
  local folder=$root/build-$1 borrowed
  "$root/scripts/setup" sanitize
  cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING -DLOCKSTEP_SANITIZE="$1" \
    -DLOCKSTEP_PLAIN_BUILD="$build" -DLOCKSTEP_CUDA=OFF \
    -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19
  mapfile -t borrowed <"$folder/borrowed.txt"
  "$root/scripts/build" "${borrowed[@]}"
  cmake --build "$folder" --parallel "$(job_count)" --target "${@:2}"
}
