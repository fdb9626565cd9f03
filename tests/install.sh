#!/usr/bin/env bash
# Installs what the tests and benchmarks need: database servers, drivers and a browser from Debian, an S3 server and Kubernetes
# from conda-forge, and the clients in Python and JavaScript. What is already there is left alone.
set -euo pipefail
tools=${1:?usage: install.sh TOOLS_FOLDER}
here=$(dirname "$0")
PATH=$PATH:/usr/sbin

missing=()
compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || missing+=(postgresql)
command -v mariadbd >/dev/null || missing+=(mariadb-server)
command -v redis-server >/dev/null || missing+=(redis-server)
command -v openssl >/dev/null || missing+=(openssl)
command -v wrk >/dev/null || missing+=(wrk)
command -v chromium >/dev/null || missing+=(chromium)
command -v npm >/dev/null || missing+=(npm)
[ -e /usr/include/sql.h ] || missing+=(unixodbc-dev)
grep -qs 'PostgreSQL Unicode' /etc/odbcinst.ini || missing+=(odbc-postgresql)
grep -qs 'MariaDB Unicode' /etc/odbcinst.ini || missing+=(odbc-mariadb)
grep -qs SQLite3 /etc/odbcinst.ini || missing+=(libsqliteodbc)
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
if ((${#missing[@]})); then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -q
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
fi

if ! cmp -s "$here/requirements.txt" "$tools/venv/requirements.txt"; then
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install -q -r "$here/requirements.txt"
    cp "$here/requirements.txt" "$tools/venv/"
fi

[ "$here/../node_modules" -nt "$here/../package-lock.json" ] || npm ci --silent --prefix "$here/.."

# The program to look for, its folder, and the packages.
from_conda() {
    if [ -x "$tools/$2/bin/$1" ] || command -v "$1" >/dev/null; then
        return
    elif conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create -qy -p "$tools/$2" -c conda-forge "${@:3}" >/dev/null
    else
        echo "warning: some tests need $1, or micromamba to install it" >&2
    fi
}
from_conda minio minio minio-server
from_conda kube-apiserver kubernetes kubernetes-server kubernetes-client etcd
