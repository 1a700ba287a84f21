#!/usr/bin/env bash
# uv without a network: the snapshot is laid out as in the wheel, and $STAND_IN_PYTHON provides the dependencies.
set -eu
echo "$*" >>"$STAND_IN_CLOUD/uv-calls"
if [[ -e $STAND_IN_CLOUD/no-solution ]]; then
  echo "No solution found" >&2
  exit 1
elif [[ $1 == venv ]]; then
  mkdir -p venv/bin venv/site
else
  cp -r source/jsedd venv/site/jsedd
  if [[ -d source/experiments ]]; then cp -r source/experiments venv/site/jsedd/experiments; fi
  printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec %s -P -m jsedd "$@"\n' "$PWD/venv/site" "$STAND_IN_PYTHON" >venv/bin/jsedd
  chmod +x venv/bin/jsedd
fi
