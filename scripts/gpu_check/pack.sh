#!/usr/bin/env bash
# pack.sh BUILD DATA SCRATCH ARCHIVE: packs all that gpu-check needs on another machine.
set -uo pipefail

readonly PROGRAMS=(chorus chorus-demo chorus-cuda-example
  tests/conformance_test tests/cuda_results_test tests/cuda_benchmark)
readonly MAX_ARCHIVE_MIB=58

build=$1 data=$2 scratch=$3 archive=$4
here=$(dirname "$0") folder=$scratch/chorus-gpu-check

# slice_idx FILE HEADER_BYTES ITEM_BYTES COUNT: the first COUNT items, with the header to match.
slice_idx() {
  gzip -dc "$data/$1" >"$scratch/whole" || return
  {
    head -c 4 "$scratch/whole"
    printf '%b' "$(printf '\\x%02x' 0 0 $(($4 >> 8)) $(($4 & 255)))"
    head -c $(($2 + $3 * $4)) "$scratch/whole" | tail -c +9
  } | gzip >"$folder/data/$1"
}

pack() {
  mkdir -p "$folder"/{gpu_check,tests,lib,libc,toolkit,data} && cp "$here/../gpu-check" "$folder" &&
    cp "$here"/*.{sh,py} "$folder/gpu_check" || return
  for program in "${PROGRAMS[@]}"; do
    strip -o "$folder/$program" "$build/$program" || return
    env -u LD_LIBRARY_PATH ldd "$build/$program" | grep -oE '/[^ ]+'
  done | sort -u >"$scratch/libraries" || return
  local libc
  libc=$(dirname "$(grep '/libc\.so' "$scratch/libraries")")
  # NVIDIA's libraries ask for these too, and they must match the C library.
  printf '%s\n' "$libc"/lib{dl.so.2,pthread.so.0,rt.so.1} >>"$scratch/libraries"
  while read -r library; do
    case ${library##*/} in
      ld-linux* | libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*)
        cp -L "$library" "$folder/libc" ;;
      libcudart.so*) cp -L "$library" "$folder/toolkit" ;;
      *) cp -L "$library" "$folder/lib" ;;
    esac || return
  done <"$scratch/libraries"
  slice_idx train-images-idx3-ubyte.gz 16 784 2048 && slice_idx train-labels-idx1-ubyte.gz 8 1 2048 &&
    slice_idx t10k-images-idx3-ubyte.gz 16 784 1000 && slice_idx t10k-labels-idx1-ubyte.gz 8 1 1000 ||
    return
  # The programs have much in common, which only a large dictionary sees.
  tar -C "$scratch" -c chorus-gpu-check | xz -T0 --x86 --lzma2=preset=6,dict=64MiB >"$archive" || return

  local bytes
  bytes=$(stat -c %s "$archive")
  if ((bytes >> 20 >= MAX_ARCHIVE_MIB)); then
    echo "$archive has $((bytes >> 20)) MiB, but must stay under $MAX_ARCHIVE_MIB." >&2
    return 1
  fi
  echo "$archive has $((bytes >> 20)) MiB. Unpack it, and run chorus-gpu-check/gpu-check."
}

pack
