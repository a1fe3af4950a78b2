# shellcheck shell=bash
# A real tree for the benchmarks to unpack.

# make_application FOLDER: fills it from this machine's /usr, with 8,000 small files and about 100 MB of large ones.
make_application() {
    mkdir -p "$1"
    {
        find /usr/{include,lib,share} -type f -size -64k | shuffle | head -n 8000
        find /usr/lib -type f -size +1M -size -20M -printf '%s %p\n' | shuffle |
            awk '{ total += $1 } total > 1e8 { exit } { sub(/^[0-9]+ /, ""); print }'
    } | xargs --delimiter='\n' cp --parents --target-directory="$1"
}

# The same order each time.
shuffle() { LC_ALL=C sort | shuf --random-source=<(seq 9999999); }
