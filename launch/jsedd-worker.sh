#!/usr/bin/env bash
# The launcher's hands on one TPU host. gcloud repeats a command when its connection drops, so each is safe to repeat.
set -euo pipefail

self=$(realpath "$0")
home=$HOME/jsedd-job
export PATH=$PATH:$home/uv/bin

# answer KIND WORDS...: a line for the launcher, which reads all hosts' output as one stream.
answer() { echo "jsedd-worker $HOSTNAME $*"; }

# The job holds this lock while it lives. Unlike a process id, a lock does not outlast a reboot.
running() { ! flock --nonblock --shared lock true; }

build() {
  rm -rf source venv
  mkdir source
  tar -xzf "$HOME/jsedd-source.tar.gz" -C source
  # The images' Python may be too old for jsedd; uv brings its own.
  command -v uv >/dev/null || python3 -m pip install --quiet --target uv uv==0.13.15
  uv venv --quiet --no-project --python 3.12 venv
  uv pip install --quiet --python venv/bin/python --exclude-newer "$1" './source[tpu]'
}

# install FROZEN_AT: build the uploaded source, with the dependencies that were newest at that time.
install() {
  exec 8>install.lock
  flock 8
  local wanted
  wanted="$1 $(sha256sum <"$HOME/jsedd-source.tar.gz")"
  if [[ $(cat installed 2>/dev/null) != "$wanted" ]]; then
    rm -f installed
    : >log
    # In a shell of its own, because `set -e` is off inside a condition.
    if ! bash "$self" build "$1" >>log 2>&1; then
      tail -n 20 log | while IFS= read -r line; do answer log 0 "$line"; done
      answer state broken
      return
    fi
    echo "$wanted" >installed
  fi
  answer state ready
}

job() {
  echo $$ >pid
  trap : TERM # Outlive the job, to note how it ended.
  local code=0
  (cd source && PYTHONUNBUFFERED=1 exec ../venv/bin/jsedd "$@") || code=$?
  echo "exited with $code"
  echo "$code" >code.partial
  mv code.partial code
  exit # Without reading on: an upload may have replaced this file by now.
}

# start ATTEMPT ARGUMENTS...: run `jsedd ARGUMENTS...` detached, unless this attempt was started before.
start() {
  if [[ $(cat attempt 2>/dev/null) != "$1" ]]; then
    stop
    exec 9>lock
    flock --wait 60 9
    rm -f code pid
    echo "$1" >attempt
    setsid --fork bash "$self" job "${@:2}" </dev/null >>log 2>&1
  fi
  answer state started
}

stop() {
  if running; then kill -KILL -- "-$(cat pid)" || true; fi
}

# report LINES HOST=SEEN...: the log after the line this host was seen at (else its last LINES), and the job's state.
report() {
  local state=idle total seen cursor
  # In this order, so that a job which ends meanwhile is not called lost, and its last lines are not missed.
  if running; then state=running; elif [[ -e attempt ]]; then state=lost; fi
  if [[ -e code ]]; then state=$(cat code); fi
  total=$(wc -l <log)
  seen=$((total - $1))
  for cursor in "${@:2}"; do
    if [[ ${cursor%=*} == "$HOSTNAME" ]]; then seen=${cursor##*=}; fi
  done
  awk -v prefix="$(answer log)" -v seen="$seen" -v total="$total" \
    'NR > seen && NR <= total { print prefix, NR, $0; fflush() }' log
  answer state "$state"
}

mkdir -p "$home"
cd "$home"
touch log
"$@"
