#!/bin/sh
# client.sh URL CA TOKEN_FILE [PHOTO]: asks for a decision on the photo, or with none follows the events.
set -eu
url=$1 ca=$2 token=$(cat "$3")

# The token goes in through a pipe, since other users can read a command line.
call() { echo "Authorization: Bearer $token" | curl --silent --show-error --no-buffer --cacert "$ca" --header @- "$@"; }

if [ $# -gt 3 ]; then
    call --data-binary "@$4" "$url/v1/recognize"
else
    call --header "Last-Event-ID: 0" "$url/v1/events"
fi
