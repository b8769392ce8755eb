# Sourced by the scripts beside it. `use_environment FOLDER REQUIREMENT` makes a virtual environment
# on first use, or when pyproject.toml has changed, and sets `bin`.

root=$(cd "$(dirname "$0")/.." && pwd)

find_python() {
    for name in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "Operit needs Python 3.11 or newer. Install it, or name it in PYTHON." >&2
    return 1
}

use_environment() {
    folder="$root/$1"
    if ! cmp -s "$root/pyproject.toml" "$folder/installed.toml"; then
        echo "Installing into $1. This happens once." >&2
        python=$(find_python)
        "$python" -m venv "$folder" >&2
        (cd "$root" && "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -e "$2") >&2
        cp "$root/pyproject.toml" "$folder/installed.toml"
    fi
    bin="$folder/bin"
}
