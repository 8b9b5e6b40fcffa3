# shellcheck shell=bash
# Functions common to the launchers.

dry_run=false

exit_with_error() {
  echo "Error: $*" >&2
  exit 2
}

# Prints the comment at the top of the calling script.
print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Prints the arguments as one line that any POSIX shell splits back into them.
quote_arguments() {
  local word line='' apostrophe="'\\''"
  for word in "$@"; do
    if [[ $word =~ ^[A-Za-z0-9_./:=@,+-]+$ ]]; then
      line+=" $word"
    else
      line+=" '${word//\'/$apostrophe}'"
    fi
  done
  printf '%s\n' "${line# }"
}

# Runs a command or, in a dry run, prints it.
run_command() {
  if $dry_run; then quote_arguments "$@"; else "$@"; fi
}

# Exits unless the job's arguments include --config.
require_config() {
  local word
  for word in "$@"; do
    if [[ $word == --config || $word == --config=* ]]; then return; fi
  done
  exit_with_error "--config is missing; pass the job's arguments after --, as in: -- --config=configs/imagenet.py"
}
